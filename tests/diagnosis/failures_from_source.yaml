# Model-labelled failure logs, in the format of failures.yaml. Their writer had not seen the patterns.
# `source` is where the deciding message was looked up. A program or library is named if it was read from that file's strings
# (Slurm 22.05, PyTorch 2.13).
# The words that CUDA, HIP, NVML, libibverbs and libc put into these messages were not looked up.
- name: a cut checkpoint is not a full disk
  source: PyTorch libtorch_cpu.so
  kind: exception
  log: |
    resuming from last.ckpt (3.1 TB free on /scratch)
    >> RuntimeError: PytorchStreamReader failed reading zip archive: failed finding central directory
    srun: error: g04: task 0: Exited with exit code 1
- name: a bug after harmless RCCL and InfiniBand warnings
  source: RCCL src/init.cc, NCCL src/transport/net_ib/common.cc
  kind: exception
  log: |
    a7:311:311 [0] init.cc:151 NCCL WARN NUMA auto balancing enabled which can lead to variability in the RCCL performance!
    a7:311:402 [0] common.cc:179 NCCL WARN NET/IB : mlx5_1:1 Got non-fatal async event: client reregistration(17)
    epoch 3 val_acc 0.71
    >> ZeroDivisionError: float division by zero
- name: ranks call different collectives
  source: PyTorch libtorch_cpu.so
  kind: exception
  log: |
    [rank0]: >> RuntimeError: Detected mismatch between collectives on ranks. Rank 0 is running collective: CollectiveFingerPrint(OpType=BARRIER)
- name: spawn reports its child's bug
  source: PyTorch torch/multiprocessing/spawn.py
  kind: exception
  log: |
    >> torch.multiprocessing.spawn.ProcessRaisedException:

    -- Process 1 terminated with the following error:
    >> KeyError: 'out of memory'
- name: one rank of three fills its GPU
  source: PyTorch c10/cuda/CUDACachingAllocator.cpp, NCCL src/misc/socket.cc
  kind: gpu_memory
  rank: 1
  ranks:
    1: [1, "longest sequence so far: 31744\n>> torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 7.50 GiB. GPU 1 has a total capacity of 39.38 GiB"]
    0:
      - 1
      - |
        >> torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:94, remote process exited or there was a network error, NCCL version 2.27.3
        ncclRemoteError: A call failed possibly due to a network error or a remote process exiting prematurely.
        Last error:
        socketProgress: Connection closed by remote peer n1<41822>
    2: [143, "step 880"]
- name: NCCL finds no GPU memory for its buffers
  source: NCCL src/include/alloc.h
  kind: gpu_memory
  log: |
    model on device, starting the first all-reduce
    >> torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:94, unhandled cuda error (run with NCCL_DEBUG=INFO for details), NCCL version 2.27.3
    ncclUnhandledCudaError: Call to CUDA function failed.
    Last error:
    Failed to CUDA calloc async 4194304 bytes
- name: RCCL finds no GPU memory
  source: RCCL's CUCHECK macro
  kind: gpu_memory
  log: |
    >> torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:94, unhandled cuda error (run with NCCL_DEBUG=INFO for details), NCCL version 2.22.3
    ncclUnhandledCudaError: Call to CUDA function failed.
    Last error:
    HIP failure 'out of memory' at alloc.h:212
- name: a bad address ends NCCL's watchdog
  source: PyTorch c10/cuda/CUDAException.cpp
  kind: gpu_kernel
  log: |
    step 12 loss 9.81
    terminate called after throwing an instance of 'c10::DistBackendError'
      what():  [PG ID 0 Rank 0] Process group watchdog thread terminated with exception: CUDA error: an illegal memory access was encountered
    frame #0: c10::Error::Error + 0x96 (0x7f31c2a in libc10.so)
    srun: error: g11: task 0: Aborted (core dumped)
  exit: 134
- name: spawn's child has a segfault
  source: PyTorch torch/multiprocessing/spawn.py
  kind: segfault
  log: |
    compiled the custom op
    >> torch.multiprocessing.spawn.ProcessExitedException: process 2 terminated with signal SIGSEGV
- name: only torchrun tells of a segfault
  source: PyTorch torch/distributed/elastic/multiprocessing/api.py and errors/__init__.py
  kind: segfault
  rank: 1
  log: |
    W0302 09:14:07.120000 880 api.py:1029] Sending process 901 closing signal SIGTERM
    E0302 09:14:07.530000 880 api.py:1003] failed (exitcode: -11) local_rank: 1 (pid: 902) of binary: python
    >> torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
    ============================================================
    fit.py FAILED
    ------------------------------------------------------------
    Root Cause (first observed failure):
    [0]:
      time      : 2026-03-02_09:14:07
      host      : g03
      rank      : 1 (local_rank: 1)
      exitcode  : -11 (pid: 902)
      traceback : Signal 11 (SIGSEGV) received by PID 902
    ============================================================
- name: a worker exits by itself
  source: PyTorch torch/csrc/DataLoader.cpp
  kind: dataloader_worker
  log: |
    decoding clips: 41%|████      | 410/1000
    >> RuntimeError: DataLoader worker (pid 7712) exited unexpectedly with exit code 1. Details are lost due to multiprocessing.
- name: a worker divides by zero in C
  source: PyTorch torch/csrc/DataLoader.cpp, torch/utils/data/dataloader.py
  kind: dataloader_worker
  log: |
    ERROR: Unexpected floating-point exception encountered in worker.
    >> RuntimeError: DataLoader worker (pid 5150) is killed by signal: Floating point exception.

    The above exception was the direct cause of the following exception:

    >> RuntimeError: DataLoader worker (pid(s) 5150) exited unexpectedly
- name: a rank runs out of batches
  source: PyTorch libtorch_cpu.so
  kind: early_exit
  rank: 2
  ranks:
    2: [0, "", "finished 311 batches"]
    0: [1, ">> RuntimeError: [pair.cc:547] Connection closed by peer [10.4.0.9]:28114"]
    1: [1, ">> RuntimeError: [pair.cc:547] Connection closed by peer [10.4.0.9]:28114"]
- name: torch.save cannot write
  source: PyTorch libtorch_cpu.so
  kind: disk_full
  log: |
    saving epoch 40
    >> OSError: [Errno 122] Disk quota exceeded

    During handling of the above exception, another exception occurred:

    >> RuntimeError: [enforce fail at inline_container.cc:858] . PytorchStreamWriter failed writing file data/17: file write failed
- name: Slurm cannot open a step's output
  source: Slurm slurmstepd
  kind: disk_full
  log: |
    slurmstepd: error: Could not open stdout file /home/u/run/step.out: Disk quota exceeded
    srun: error: c19: task 0: Exited with exit code 1
- name: a batch does not fit in shared memory
  source: PyTorch libtorch_cpu.so
  kind: shared_memory
  log: |
    >> RuntimeError: Caught RuntimeError in DataLoader worker process 5.
    Original >> RuntimeError: unable to allocate shared memory(shm) for file </torch_2210_77_3>: No space left on device (28)
- name: NCCL cannot grow its segment
  source: NCCL src/os/linux.cc
  kind: shared_memory
  log: |
    >> torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:94, unhandled system error (run with NCCL_DEBUG=INFO for details), NCCL version 2.27.3
    ncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error.
    Last error:
    Error while creating shared memory segment /dev/shm/nccl-Qx81Lp (size 9637888), error: No space left on device (28)
- name: a module's cuDNN hides the wheel's
  source: PyTorch torch/backends/cudnn/__init__.py
  kind: mismatch
  log: |
    Loading cudnn/8.9
    >> RuntimeError: cuDNN version incompatibility: PyTorch was compiled  against (9, 1, 0) but found runtime version (8, 9, 7).
- name: two nodes load different NCCLs
  source: NCCL src/init.cc
  kind: mismatch
  log: |
    >> torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:94, invalid usage (run with NCCL_DEBUG=WARN for details), NCCL version 2.27.3
    ncclInvalidUsage: This usually reflects invalid usage of NCCL library.
    Last error:
    Mismatched NCCL version detected : rank 8 version 22605 rank 0 version 22703
- name: the wheel is for CPUs
  source: PyTorch torch/cuda/__init__.py
  kind: mismatch
  log: "found 50000 images\n>> AssertionError: Torch not compiled with CUDA enabled"
- name: another job holds the store's port
  source: PyTorch libtorch_cpu.so
  kind: port_in_use
  log: |
    >> torch.distributed.DistNetworkError: The server socket has failed to listen on any local network address. port: 29500, useIpv6: false, code: -98, name: EADDRINUSE, message: address already in use
- name: one node never joins
  source: PyTorch libtorch_cpu.so
  kind: rendezvous
  log: |
    waiting for 4 nodes
    >> torch.distributed.DistStoreError: Timed out after 901 seconds waiting for clients. 3/4 clients joined.
    srun: error: g01: task 0: Exited with exit code 1
- name: the store's host never answers
  source: PyTorch libtorch_cpu.so, elastic/rendezvous/c10d_rendezvous_backend.py
  kind: rendezvous
  log: |
    >> torch.distributed.DistNetworkError: The client socket has timed out after 60000ms while trying to connect to (g01, 29400).

    The above exception was the direct cause of the following exception:

    >> torch.distributed.elastic.rendezvous.api.RendezvousConnectionError: The connection to the C10d store has failed. See inner exception for details.
- name: gloo is given an interface that is not there
  source: PyTorch libtorch_cpu.so
  kind: network_setup
  log: ">> RuntimeError: [enforce fail at device.cc:84] ifa != nullptr. Unable to find address for: ib0"
- name: NCCL_NET names a plug-in that is not there
  source: NCCL src/plugin/net.cc
  kind: network_setup
  log: |
    >> torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:94, invalid usage (run with NCCL_DEBUG=WARN for details), NCCL version 2.28.3
    ncclInvalidUsage: This usually reflects invalid usage of NCCL library.
    Last error:
    Failed to initialize any NET plugin
- name: locked memory is too small for InfiniBand
  source: NCCL src/misc/ibvwrap.cc
  kind: network_setup
  log: |
    >> torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:94, unhandled system error (run with NCCL_DEBUG=INFO for details), NCCL version 2.27.3
    ncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error.
    Last error:
    Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory
- name: a node dies under a step
  source: Slurm srun and slurmstepd
  kind: node_failure
  log: |
    step 20400 loss 1.93
    srun: error: Node failure on g17
    [rank0]: >> RuntimeError: [pair.cc:547] Connection closed by peer [10.4.0.17]:5120
    slurmstepd: error: *** JOB 88120 ON g16 CANCELLED AT 2026-03-02T04:11:52 DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS ***
- name: NCCL meets an ECC error
  source: NCCL src/include/cudawrap.h
  kind: gpu_ecc
  rank: 1
  ranks:
    0: [143, "step 72"]
    1:
      - 1
      - |
        >> torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:94, unhandled cuda error (run with NCCL_DEBUG=INFO for details), NCCL version 2.27.3
        ncclUnhandledCudaError: Call to CUDA function failed.
        Last error:
        Cuda failure 214 'uncorrectable ECC error encountered'
- name: NVML has lost a GPU
  source: NCCL src/misc/nvmlwrap.cc
  kind: gpu_lost
  log: |
    >> torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:94, unhandled system error (run with NCCL_DEBUG=INFO for details), NCCL version 2.27.3
    ncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error.
    Last error:
    nvmlDeviceGetHandleByIndex(5) failed: GPU is lost
- name: an NVLink breaks
  source: PyTorch c10/cuda/CUDAException.cpp
  kind: gpu_fault
  log: "step 9120 loss 2.02\n>> torch.AcceleratorError: CUDA error: uncorrectable NVLink error detected during the execution"
- name: an adapter fails, and the collective then times out
  source: NCCL src/transport/net_ib/common.cc
  kind: network
  log: |
    g09:410:522 [2] common.cc:123 NCCL WARN NET/IB : mlx5_2:1 async fatal event: local catastrophic error
    terminate called after throwing an instance of 'c10::DistBackendError'
      what():  [PG ID 0 Rank 2] Process group watchdog thread terminated with exception: [Rank 2] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=5120, OpType=ALLREDUCE) ran for 600031 milliseconds before timing out.
  exit: 134
- name: InfiniBand retries run out, in NCCL's newer words
  source: NCCL src/transport/net_ib/p2p.cc
  kind: network
  log: |
    >> torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:94, remote process exited or there was a network error, NCCL version 2.28.3
    ncclRemoteError: A call failed possibly due to a network error or a remote process exiting prematurely.
    Last error:
    NET/IB: Got completion from peer 10.9.0.4<50311> with status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0) vendor_err=129 hca mlx5_0
- name: the cgroup kills a worker that caches shards
  source: Slurm task/cgroup (after 22.05), PyTorch torch/csrc/DataLoader.cpp
  kind: host_memory
  log: |
    caching shard 212 of 400
    >> RuntimeError: DataLoader worker (pid 3391) is killed by signal: Killed.
    slurmstepd: error: Detected 2 oom_kill events in StepId=7714.0. Some of the step tasks have been OOM Killed.
- name: Slurm polls memory, and cancels the step
  source: Slurm slurmstepd and libslurmfull
  kind: host_memory
  exit: 137
  log: |
    building the vocabulary
    slurmstepd: error: StepId=7720.0 exceeded memory limit (17901223936 > 17179869184), being killed
    slurmstepd: error: Exceeded job memory limit
    slurmstepd: error: *** STEP 7720.0 ON c02 CANCELLED AT 2026-03-02T10:01:09 ***
- name: the CPU allocator is refused
  source: PyTorch libc10.so
  kind: host_memory
  log: ">> RuntimeError: [enforce fail at alloc_cpu.cpp:127] err == 0. DefaultCPUAllocator: can't allocate memory: you tried to allocate 96000000000 bytes."
- name: torchrun complains of the time limit's signal
  source: Slurm slurmstepd, PyTorch torch/distributed/elastic/multiprocessing/api.py
  kind: time_limit
  log: |
    epoch 61:  18%|█▊        | 90/500slurmstepd: error: *** JOB 9031 ON g02 CANCELLED AT 2026-03-03T00:00:14 DUE TO TIME LIMIT ***
    >> torch.distributed.elastic.multiprocessing.api.SignalException: Process 2204 got signal: 15
- name: workers die of a preemption
  source: Slurm slurmstepd, PyTorch torch/csrc/DataLoader.cpp
  kind: preempted
  log: |
    slurmstepd: error: *** JOB 9044 ON g05 CANCELLED AT 2026-03-03T02:40:51 DUE TO PREEMPTION ***
    >> RuntimeError: DataLoader worker (pid 6120) is killed by signal: Terminated.
- name: scancel, after a batch size search
  source: Slurm slurmstepd
  kind: cancelled
  exit: 143
  log: |
    batch 256: CUDA out of memory. Tried to allocate 3.00 GiB; halving
    training with batch 128
    slurmstepd: error: *** JOB 9050 ON g05 CANCELLED AT 2026-03-03T08:12:30 ***
- name: a monitored barrier names the late rank
  source: PyTorch libtorch_cpu.so
  kind: collective_timeout
  log: |
    [rank0]: >> RuntimeError: [Rank 0]: Rank 3 failed to pass monitoredBarrier in 300000 ms
- name: the store goes away
  source: PyTorch libtorch_cpu.so
  kind: lost_peer
  log: |
    [rank5]: >> torch.distributed.DistNetworkError: Failed to recv, got 0 bytes. Connection was likely closed. Did the remote server shutdown or crash?
# Written after the patterns were read, for other messages that they missed.
- name: a monitored barrier, seen from every rank
  source: PyTorch libtorch_cpu.so
  kind: stall
  rank: 2
  ranks:
    0: [1, ">> RuntimeError: [Rank 0]: Rank 2 failed to pass monitoredBarrier in 300000 ms"]
    1: [1, ">> RuntimeError: Rank 1 successfully reached monitoredBarrier, but received errors while waiting for send/recv from rank 0."]
    2: [143, "reading shard 9"]
- name: spawn's child is killed
  source: PyTorch torch/multiprocessing/spawn.py
  kind: null
  log: ">> torch.multiprocessing.spawn.ProcessExitedException: process 0 terminated with signal SIGKILL"
- name: an NCCL error that no kind knows
  source: NCCL src/bootstrap.cc
  kind: null
  log: |
    >> torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:94, invalid usage (run with NCCL_DEBUG=WARN for details), NCCL version 2.27.3
    Last error:
    Message truncated : received 512 bytes instead of 256
- name: a port goes down, in NCCL's newer words
  source: NCCL src/transport/net_ib/common.cc
  kind: network
  ranks:
    0: [134, "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=4, OpType=ALLREDUCE)", "n0:9:30 [0] common.cc:179 NCCL WARN NET/IB : mlx5_1:1 Got non-fatal async event: port error(10)"]
- name: an adapter's fatal event stops the communicator
  source: NCCL src/transport/net_ib/common.cc
  kind: network
  log: |
    >> torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:94, unhandled system error (run with NCCL_DEBUG=INFO for details), NCCL version 2.28.3
    Last error:
    communicator encountered a fatal error (detected in ncclIbTest)
