description: Prepare once; for each seed train on two nodes and evaluate; then print the mean.
launch:
  script: ../programs/curve.py
  device: cpu
  sweep:
    grid: {seed: [1, 2, 3]}
  stages:
    - name: prepare
      args: {step: prepare, out: "${stage:prepare}"}
      outputs: {train: train.json, test: test.json}
    - name: train
      num_nodes: ${nodes}
      args:
        step: train
        data: ${output:prepare.train}
        degree: ${degree}
        steps: ${steps}
        seed: ${seed}
        out: ${output:train.model}
      outputs: {model: model.json}
    - name: evaluate
      args:
        step: evaluate
        data: ${output:prepare.test}
        model: ${output:train.model}
        out: ${stage:evaluate}/metrics.json
    - name: table
      gather: true
      args: {step: table, scores: "${gathered:evaluate}"}
slurm: {time: 5m, cpus_per_task: 1}

nodes: 2
degree: 2
steps: 200
seed: 0
