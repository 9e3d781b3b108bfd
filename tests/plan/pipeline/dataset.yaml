name: build_dataset
launch:
  preflight: ["${checkpoint}"]
  stages:
    - name: prepare
      script: scripts/prepare.py
      num_gpus: 0
      args: {output_root: "${root}", num_prompts: 1000}
      when: ${prepare}
      creates: ${root}/cases.jsonl
    - name: build
      script: scripts/build.py
      workers: ${oc.env:NUM_WORKERS,8}
      gpu_ids: ${oc.env:GPU_IDS,'0,1,2,3,4,5,6,7'}
      log_dir: ${root}/logs
      needs: ["${root}/cases.jsonl"]
      args:
        dataset_root: ${root}
        worker_id: ${worker:id}
        num_workers: ${worker:count}
        blocks: [0, 1, 28, 29]
        deep_check: {when: "${deep_check}"}
    - {name: merge, script: scripts/merge.py, num_gpus: 0, args: {dataset_root: "${root}"}}
    - name: validate
      script: scripts/validate.py
      num_gpus: 0
      args: {dataset_root: "${root}", require_metrics: {when: "${deep_check}", value: 1}}
root: ${oc.env:DATASET_ROOT,data/v4}
checkpoint: ${oc.env:CHECKPOINT_PATH,checkpoints/teacher.pt}
prepare: ${oc.env:PREPARE,1}
deep_check: ${oc.env:DEEP_CHECK,0}
