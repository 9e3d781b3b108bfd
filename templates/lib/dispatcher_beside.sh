# shellcheck shell=bash
# The dispatcher
# shellcheck source=/dev/null
source "$(dirname -- "$0")/gpu_utility.sh" || exit 2
