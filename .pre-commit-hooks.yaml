- id: expcompile-check
  name: expcompile check
  description: Report every problem in the experiment files that a commit changes
  language: python
  entry: expcompile check --experiments-only
  # A commit is seldom made where the data and the job's environment are. `args: []` checks those too.
  args: ["--ignore=missing-path,missing-program,missing-image,unset-variable,workdir,missing-input,output-folder,disk-full"]
  types: [yaml]
  require_serial: true
