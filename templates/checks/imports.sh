check_imports() { # 'MODULE...' FOLDER PYTHON...: as the program would import them, with its folder first on the path
    local said line status code='import importlib, sys
sys.path[0] = sys.argv[1]
for name in sys.argv[2].split():
    try:
        importlib.import_module(name)
    except BaseException as error:
        print("\ncannot import %s: %s: %s" % (name, type(error).__name__, " ".join(str(error).split())), flush=True)'
    said=$("${@:3}" -c "$code" "$2" "$1" 2>&1 </dev/null)
    status=$?
    while IFS= read -r line; do
        [[ $line != 'cannot import '* ]] || report import "$line"
    done <<<"$said"
    ((status == 0)) || report import "importing $1 ended with status $status: ${said##*$'\n'}"
}
