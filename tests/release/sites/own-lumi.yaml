extends: lumi
defaults: {slurm: {account: project_465000001}}
