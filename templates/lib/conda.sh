activate_conda() { # ENVIRONMENT: a batch shell has not run conda's hook
    local program
    # The one that the user's shell was set up for comes first.
    for program in "${CONDA_EXE-}" "${MAMBA_EXE-}" "${MAMBA_ROOT_PREFIX:+micromamba}" conda \
        ~/{miniforge3,miniconda3,anaconda3}/bin/conda /opt/conda/bin/conda micromamba; do
        program=$(type -P -- "$program") && break
    done
    if [[ $program == *mamba ]]; then
        eval "$("$program" shell hook --shell bash)" && "${program##*/}" activate "$1"
    else
        [[ -n $program ]] || declare -F conda >/dev/null ||
            fail 1 "cannot activate the conda environment $1: conda was not found"
        [[ -z $program ]] || eval "$("$program" shell.bash hook)"
        conda activate "$1"
    fi || fail 1 "cannot activate the conda environment $1"
    # conda puts it where the last active environment stood on the PATH, which may be behind a venv or a module.
    [[ $PATH == "$CONDA_PREFIX/bin":* ]] || PATH=$CONDA_PREFIX/bin:$PATH
    unset VIRTUAL_ENV PYTHONHOME
}
