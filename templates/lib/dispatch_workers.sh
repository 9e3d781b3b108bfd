start_workers() {
    local id
    local_max_parallel=$lanes
    dispatch_quietly
    for id in "${waiting[@]}"; do dispatch "worker $id" "$stage/worker_$id/log.out" "$worker_gpus" run_worker "$id"; done
    dispatch_wait
}
