# shellcheck shell=bash
find_port() { # sets MASTER_PORT to one that is free on this machine
    export MASTER_PORT=$((10000 + BASHPID % 10000))
    while timeout 2 bash -c ": </dev/tcp/127.0.0.1/$MASTER_PORT" 2>/dev/null; do MASTER_PORT=$((10000 + RANDOM % 10000)); done
}
