check_pattern() { # a glob must match something; of shard-{0..9}, the text before the brace must
    local glob=$1
    [[ $glob != *'{'* ]] || glob="${glob%%'{'*}*"
    [[ -e $1 ]] || compgen -G "$glob" >/dev/null || report missing-path "nothing matches $1"
}
