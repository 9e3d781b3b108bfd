check_torch_gpus() { # PYTHON...
    local code='import torch; print(getattr(torch, "accelerator", torch.cuda).is_available())'
    [[ $("$@" -c "$code" 2>/dev/null </dev/null) != *False ]] ||
        report gpus "PyTorch sees no GPU, so each rank would train alone. To train on CPUs, set launch.num_gpus=0"
}
