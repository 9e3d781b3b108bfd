# The kinds of failure. The first that matches wins, and a site profile's `failures` come before these.
# `match` and `maybe` are regular expressions for the error that ended a process. See kinds.py for the keys.

shared_memory:
  title: shared memory is full
  group: environment
  match:
    - insufficient shared memory
    - out of shared memory
    - unable to (write to|allocate shared memory\S* for|resize) file </torch_.*No space left
    - Error while creating shared memory segment
    - failed to extend /dev/shm
    - No space left on device.*/dev/shm
  advice: Lower the DataLoader's `num_workers` or `prefetch_factor`, or give the container a larger /dev/shm.
disk_full:
  title: a full disk or quota
  group: environment
  match: [No space left on device, Disk quota exceeded]
  maybe: [PytorchStreamWriter failed writing file, 'unexpected pos \d+ vs \d+']
  advice: Free some space, or write elsewhere. `df -h`, `df -i` and your site's quota command show what is full.
gpu_memory:
  title: GPU out of memory
  group: program
  match:
    - (CUDA|HIP|NPU|XPU) out of memory
    - '(CUDA|HIP) error: out of memory'
    - (Cuda|HIP) failure (\d+ )?'out of memory'
    - Failed to CUDA [cm]alloc
    - (CU|HIP)(BLAS|DNN|SOLVER)_STATUS_ALLOC_FAILED
    - 'RESOURCE_EXHAUSTED: Out of memory'
  advice: Lower the batch size and accumulate gradients, or use mixed precision, activation checkpointing or larger GPUs.
host_memory:
  title: host out of memory
  group: host_memory
  match: ["DefaultCPUAllocator: (can't allocate|not enough) memory", '^[\w.]*(?<!Of)MemoryError\b', 'std::bad_alloc']
  maybe: ['\[Errno 12\] Cannot allocate memory']
  advice: Ask for more with `slurm.mem`, or use fewer DataLoader workers. `expcompile usage` shows the peak.
gpu_lost:
  title: a GPU fell off the bus
  group: hardware
  match: [fallen off the bus, GPU is lost, 'Xid \(.*\): 79\b', Unable to determine the device handle for GPU]
  advice: Run again with `slurm.exclude=NODE`, and tell the administrators about the node.
gpu_ecc:
  title: an ECC error in GPU memory
  group: hardware
  match: ['(?i)uncorrectable ECC', 'Xid \(.*\): (48|64|94|95)\b']
  advice: Run again with `slurm.exclude=NODE`, and tell the administrators about the node.
gpu_fault:
  title: a GPU fault
  group: hardware
  match: ['Xid \(.*\): (62|74|119|120)\b', uncorrectable NVLink error]
  # A program's own kernel can cause these too.
  maybe: ['NVRM: Xid', unspecified launch failure, HW Exception by GPU, 'CUDA error: unknown error', CUDA unknown error]
  advice: Run again with `slurm.exclude=NODE`. If it fails on other nodes too, look for a bug in a kernel.
gpu_kernel:
  title: an error in a GPU kernel
  group: program
  match: [device-side assert triggered, illegal memory access was encountered, Memory access fault by GPU]
  advice: Look for an index out of range, such as a label or token id. `CUDA_LAUNCH_BLOCKING=1` shows the true line.
mismatch:
  title: a driver or library mismatch
  group: environment
  match:
    - driver on your system is too old
    - driver version is insufficient
    - Driver/library version mismatch
    - unsupported display driver / cuda driver combination
    - no kernel image is available
    - 'HIP error: invalid device function'
    - hipErrorNoBinaryForGpu
    - compiled with an unsupported toolchain
    - cuDNN version incompatibility
    - Mismatched NCCL version|NCCL version mismatch
    - package doesn't have NCCL built in
    - Found no NVIDIA driver
    - Torch not compiled with CUDA enabled
    - 'undefined symbol: '
    - version .(GLIBC|GLIBCXX|CXXABI)_[\d.]+. not found
    - '\.so[.\d]*: cannot open shared object file'
  maybe: [CUDA driver initialization failed, Unexpected error from cudaGetDeviceCount]
  advice: Install builds that fit the nodes' driver and each other, and check `env.modules`. `expcompile site probe` shows the driver.
port_in_use:
  title: a port is in use
  group: environment
  match: [EADDRINUSE, '[Aa]ddress already in use']
  advice: Another process on the node has the port. Run again, and let the program take its port from `MASTER_PORT`.
network_setup:
  title: NCCL or gloo cannot use the network
  group: environment
  match:
    - '[Nn]o socket interface found'
    - ibv_(reg_mr\w*|create_(cq|qp)) failed.*Cannot allocate memory
    - Failed to initialize any NET plugin
    - Unable to find address for
  advice: Check `NCCL_SOCKET_IFNAME`, `GLOO_SOCKET_IFNAME`, `NCCL_NET` and `NCCL_IB_HCA`, and that `ulimit -l` is unlimited on the nodes.
network:
  title: an InfiniBand or NCCL network error
  group: hardware
  second_hand: true
  match:
    - 'NET/IB ?: Got completion (from peer|with error)'
    - NET/IB ?:.*async fatal event
    - communicator encountered a fatal error \(detected in
    - NET/OFI .*completed with error
  maybe:
    - Call to ibv_\w+ failed
    - 'NET/IB ?:.*(Got async|async event: port error)'
    - (socket|ncclOsSocket)\w+.*(No route to host|Network is unreachable)
  advice: Run again; the fault can be at either end of the link. If it comes back, send these lines to the administrators.
rendezvous:
  title: the rendezvous timed out
  group: environment
  second_hand: true
  match:
    - RendezvousTimeoutError
    - Timed out after \d+ seconds waiting for clients
    - Timed out initializing process group in store based barrier
    - client socket has (timed out|failed to connect)
  advice: A node started late, or cannot reach the master. Set `launch.node_checks.master=true`, and check the number of nodes.
dataloader_worker:
  title: a DataLoader worker was killed
  group: program
  vague: true
  match: ['DataLoader worker \(pid.*(is killed by signal|exited unexpectedly)']
  advice: If it says `Killed`, ask for more `slurm.mem` or use fewer workers. Otherwise `num_workers=0` shows the error.
segfault:
  title: a segmentation fault
  group: program
  match: ['(killed by|terminated with signal) SIGSEGV', Segmentation fault]
  advice: Native code crashed. With `env.vars.PYTHONFAULTHANDLER=1`, the log shows the Python line that called it.

# What a rank says when another is at fault. `has_stopped_for_warning` in requeue.sh knows the commonest.
collective_timeout:
  title: a collective timed out
  group: witness
  match:
    - Watchdog caught collective operation timeout
    - Timed out waiting \d+ms for
    - (failed to pass|timed out in|successfully reached) monitoredBarrier
  advice: Check that every rank makes the same collective calls. `launch.watchdog` records where each one waits.
lost_peer:
  title: a connection to another rank was lost
  group: witness
  vague: true
  match:
    - '^(?!.*(\[Errno |Error\(\d)).*(Connection (closed|reset) by|Broken pipe)' # but not Python's own sockets
    - remote process exited|ncclRemoteError
    - Dist(Network|Store)Error|RendezvousConnectionError
    - SignalException|dump signal
  advice: The rank at fault left no error. Look for a node that failed or ran out of memory; `sacct -j JOB` may tell.

nccl:
  title: an NCCL error
  group: unknown
  vague: true
  # Whatever else NCCL reports: it need not be the program's mistake.
  maybe: ['nccl(System|UnhandledCuda|Internal)Error', 'unhandled (system|cuda) error', 'NCCL [Ee]rror( in:|:| \d)']
  advice: Run again with `env.vars.NCCL_DEBUG=WARN`, so that NCCL says what failed.

# These are told by Slurm, the script or the way that a process ended.
exception:
  title: a Python exception
  group: program
  advice: Mend the program or its settings.
time_limit:
  title: the time limit
  group: time
  advice: Ask for more with `slurm.time`, or go on from checkpoints with `launch.requeue`.
preempted:
  title: preemption
  group: preempted
  advice: Slurm gave the nodes to another job. With `launch.requeue`, the job saves a checkpoint and goes on later.
node_failure:
  title: a failed node
  group: hardware
  advice: Run again. `launch.retry` does that by itself.
stall:
  title: a stall
  group: stall
  advice: Look at what that rank does and the others do not. `launch.watchdog` saves each rank's stack in stacks.txt.
early_exit:
  title: a rank left early
  group: program
  advice: Check that every rank makes the same collective calls, and has the same number of batches.
preflight:
  title: a check at the start of the job
  group: environment
  advice: Mend what the check names. `expcompile preflight FILE` repeats it here.
training_check:
  title: a check of the training
  group: program
  advice: Change what the message names, then submit again with `--resume`.
setup:
  title: the job's script stopped
  group: environment
  advice: Mend what the message names.
killed:
  title: killed from outside
  group: unknown
  maybe: [terminated with signal SIGKILL]
  advice: Most often the kernel does this when memory runs out. `expcompile usage` shows the peak.
cancelled:
  title: cancelled
  group: cancelled
unknown:
  title: an unknown cause
  group: unknown
  maybe: [ProcessExitedException] # says only that a child of torch.multiprocessing ended
  advice: Read the log. A site profile's `failures` can teach expcompile this message.
