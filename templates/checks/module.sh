check_module() { # PYTHON MODULE
    "$1" -c 'import importlib.util as u, sys; sys.exit(not u.find_spec(sys.argv[1]))' "$2" >/dev/null 2>&1 ||
        report missing-program "$1 cannot find the module $2"
}
