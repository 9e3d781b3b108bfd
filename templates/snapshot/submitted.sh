# shellcheck shell=sh
# Part of a snapshot by expcompile. Prints the path of a file's copy, or fails if the snapshot holds none.
file=$(readlink -m -- "$1")
grep -qsxF -- "$file" "$EXPCOMPILE_CODE/.expcompile/contents" || exit 1
[ ! -L "$EXPCOMPILE_CODE$file" ] || exit 1 # a job has written it since
[ ! -x "$file" ] || [ -x "$EXPCOMPILE_CODE$file" ] || chmod u+x "$EXPCOMPILE_CODE$file" # the job has run chmod
printf '%s\n' "$EXPCOMPILE_CODE$file"
