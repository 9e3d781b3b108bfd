check_pyxis() { [[ $(srun --help) == *--container-image* ]] || report missing-runtime "this srun has no $1 plug-in"; }
