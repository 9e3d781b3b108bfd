check_ascend_gpus() { check_gpu_count "$1" "$(compgen -G '/dev/davinci[0-9]*' | wc -l)" '' ASCEND_RT_VISIBLE_DEVICES; }
