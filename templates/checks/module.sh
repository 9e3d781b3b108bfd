check_module() { # PYTHON MODULE
    local said
    said=$("$1" -c 'import importlib.util as u, sys; sys.exit(not u.find_spec(sys.argv[1]))' "$2" 2>&1 >/dev/null) ||
        [[ $said == *'__init__.py", line'* ]] || # a parent package failed, and the program's own error will say how
        report missing-program "$1 cannot find the module $2"
}
