# Model-labelled failure logs. A model wrote each around messages of PyTorch, NCCL, RCCL, Slurm or a driver.
# None comes from a real GPU. `kind` is the true cause, and `rank` the rank at fault.
# `log` is the task's log, and `exit` its exit status (1). `ranks` has each rank's exit status and log, in the order
# in which they ended. A line that starts with `>> ` is the last line of a traceback.
- {name: key error, kind: exception, log: "step 4\n>> KeyError: 'label'"}
- name: a bug after a handled out-of-memory
  kind: exception
  log: |
    >> torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 4.00 GiB.

    During handling of the above exception, another exception occurred:

    >> NameError: name 'smaller' is not defined
- name: a bug after alarming warnings
  kind: exception
  log: |
    UserWarning: CUDA initialization: The NVIDIA driver on your system is too old (found version 11040).
    n1:71:71 [0] init.cc:136 NCCL WARN Missing "iommu=pt" from kernel command line which can lead to system instablity or hang!
    batch 512: CUDA out of memory, trying 256
    >> RuntimeError: mat1 and mat2 shapes cannot be multiplied (256x10 and 12x4)
- {name: a download breaks, kind: exception, log: ">> ConnectionResetError: [Errno 104] Connection reset by peer"}
- name: a download breaks in requests
  kind: exception
  log: ">> requests.exceptions.ConnectionError: ('Connection aborted.', ConnectionResetError(104, 'Connection reset by peer'))"
- name: an error in a worker
  kind: exception
  log: |
    >> OSError: Caught OSError in DataLoader worker process 3.
    Original >> OSError: image file is truncated
- name: the raiser ends after its witnesses
  kind: exception
  rank: 2
  ranks:
    0: [1, ">> RuntimeError: [../gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.3]:4410"]
    1: [1, ">> RuntimeError: [../gloo/transport/tcp/pair.cc:525] Read error [10.0.0.3]:4410: Connection reset by peer"]
    2: [1, ">> IndexError: list index out of range"]
- name: InfiniBand retries run out because the peer crashed
  kind: exception
  rank: 1
  ranks:
    0:
      - 134
      - |
        terminate called after throwing an instance of 'c10::DistBackendError'
          what():  [PG ID 0 Rank 0] Process group watchdog thread terminated with exception: NCCL error: remote process exited or there was a network error, NCCL version 2.21.5
        ncclRemoteError: A call failed possibly due to a network error or a remote process exiting prematurely.
        Last error:
        NET/IB: Got completion from peer 10.1.0.2<40112> with status=12 opcode=0 len=0 vendor err 129 (Recv)
    1: [1, ">> AssertionError: the loss is nan"]
- name: one log for all ranks, with an innocent rank last
  kind: exception
  rank: 5
  log: |
    [rank5]: >> ValueError: shard 17 is empty
    @filler
    [rank0]:[E105 03:10:00.1 ProcessGroupNCCL.cpp:616] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=88, OpType=ALLREDUCE, NumelIn=1, NumelOut=1, Timeout(ms)=600000) ran for 600031 milliseconds before timing out.
    [rank1]: >> torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:77, remote process exited or there was a network error
    E0105 03:10:09.100000 77 torch/distributed/elastic/multiprocessing/api.py:874] failed (exitcode: -6) local_rank: 0 (pid: 80) of binary: python
    >> torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
- {name: cuda allocator, kind: gpu_memory, log: ">> torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.50 GiB. GPU 0 has a total capacity of 79.15 GiB of which 1.02 GiB is free."}
- {name: hip allocator, kind: gpu_memory, log: ">> torch.OutOfMemoryError: HIP out of memory. Tried to allocate 896.00 MiB. GPU 2 has a total capacity of 63.98 GiB"}
- {name: cublas, kind: gpu_memory, log: ">> RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"}
- name: nccl has no room
  kind: gpu_memory
  log: |
    >> torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:317, unhandled cuda error (run with NCCL_DEBUG=INFO for details), NCCL version 2.21.5
    ncclUnhandledCudaError: Call to CUDA function failed.
    Last error:
    Cuda failure 2 'out of memory'
- name: nccl cannot allocate a buffer
  kind: gpu_memory
  log: |
    >> torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:3356, unhandled cuda error (run with NCCL_DEBUG=INFO for details)
    ncclUnhandledCudaError: Call to CUDA function failed.
    Last error:
    Failed to CUDA calloc 10485760 bytes
- name: rccl has no room, and says so on standard output
  kind: gpu_memory
  rank: 0
  ranks:
    0: [1, ">> RuntimeError: NCCL Error 1: unhandled cuda error", "n0:9:9 [0] alloc.h:301 NCCL WARN HIP failure 'out of memory' at alloc.h:301"]
    1: [143, ""]
- name: a rank runs out and hangs
  kind: gpu_memory
  rank: 1
  ranks:
    0: [134, "[rank0]:[E105 03:10:00.1 ProcessGroupNCCL.cpp:616] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=3, OpType=ALLGATHER)"]
    1: [143, "[rank1]: >> torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB."]
- {name: cgroup kill, kind: host_memory, exit: 137, log: "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=81.batch. Some of your processes may have been killed by the cgroup out-of-memory handler."}
- {name: newer cgroup kill, kind: host_memory, rank: 3, log: "slurmstepd: error: Detected 2 oom_kill events in StepId=81.0. Some of the step tasks have been OOM Killed.\nsrun: error: n2: task 3: Out Of Memory"}
- {name: cpu allocator, kind: host_memory, log: ">> RuntimeError: [enforce fail at alloc_cpu.cpp:127] err == 0. DefaultCPUAllocator: can't allocate memory: you tried to allocate 90000000000 bytes. Error code 12 (Cannot allocate memory)"}
- {name: numpy, kind: host_memory, log: ">> numpy._core._exceptions._ArrayMemoryError: Unable to allocate 74.5 GiB for an array"}
- name: the cgroup kills a worker
  kind: host_memory
  log: |
    >> RuntimeError: DataLoader worker (pid 411) is killed by signal: Killed.
    slurmstepd: error: Detected 1 oom_kill event in StepId=81.batch. Some of the step tasks have been OOM Killed.
- {name: time limit, kind: time_limit, exit: 143, log: "slurmstepd: error: *** JOB 81 ON n0 CANCELLED AT 2026-01-05T03:10:00 DUE TO TIME LIMIT ***"}
- name: time limit, and torchrun complains
  kind: time_limit
  log: |
    slurmstepd: error: *** STEP 81.0 ON n0 CANCELLED AT 2026-01-05T03:10:00 DUE TO TIME LIMIT ***
    >> torch.distributed.elastic.multiprocessing.api.SignalException: Process 77 got signal: 15
- {name: preemption, kind: preempted, exit: 143, log: "slurmstepd: error: *** JOB 81 ON n0 CANCELLED AT 2026-01-05T03:10:00 DUE TO PREEMPTION ***"}
- {name: node failure, kind: node_failure, exit: 143, log: "srun: error: Node failure on n7\nslurmstepd: error: *** JOB 81 ON n0 CANCELLED AT 2026-01-05T03:10:00 DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS ***"}
- name: only srun tells of the node
  kind: node_failure
  log: "srun: error: Node failure on n1\nsrun: Job step aborted: Waiting up to 32 seconds for job step to finish."
  ranks:
    1: [null, ""]
    0: [1, ">> RuntimeError: Connection closed by peer [10.0.0.2]:4410"]
- {name: ecc, kind: gpu_ecc, log: ">> torch.AcceleratorError: CUDA error: uncorrectable ECC error encountered\nCUDA kernel errors might be asynchronously reported at some other API call"}
- name: ecc in the watchdog
  kind: gpu_ecc
  rank: 1
  ranks:
    0: [1, ">> torch.distributed.DistBackendError: NCCL error: remote process exited or there was a network error"]
    1: [134, "terminate called after throwing an instance of 'c10::DistBackendError'\n  what():  [PG ID 0 Rank 1] Process group watchdog thread terminated with exception: CUDA error: uncorrectable ECC error encountered"]
- {name: nvlink, kind: gpu_fault, log: ">> RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution"}
- {name: xid 119, kind: gpu_fault, log: "NVRM: Xid (PCI:0000:4b:00): 119, pid=77, Timeout waiting for RPC from GSP!"}
- {name: amd hang, kind: gpu_fault, exit: 134, log: "HW Exception by GPU node-4 (Agent handle: 0x55d0) reason :GPU Hang"}
- {name: xid 79, kind: gpu_lost, log: "NVRM: Xid (PCI:0000:4b:00): 79, pid=77, GPU has fallen off the bus."}
- name: nvml has lost a gpu
  kind: gpu_lost
  log: |
    >> torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled system error (run with NCCL_DEBUG=INFO for details)
    ncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error.
    Last error:
    nvmlDeviceGetHandleByIndex(5) failed: GPU is lost
- {name: assert in a kernel, kind: gpu_kernel, log: ">> RuntimeError: CUDA error: device-side assert triggered"}
- {name: amd page fault, kind: gpu_kernel, exit: 134, log: "Memory access fault by GPU node-2 (Agent handle: 0x55d0) on address 0x7f00. Reason: Page not present or supervisor privilege."}
- name: retries run out
  kind: network
  ranks:
    0:
      - 1
      - |
        >> torch.distributed.DistBackendError: NCCL error: remote process exited or there was a network error, NCCL version 2.27.3
        ncclRemoteError: A call failed possibly due to a network error or a remote process exiting prematurely.
        Last error:
        NET/IB: Got completion from peer 10.1.0.2<40112> with status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0) vendor_err=129 hca mlx5_2
    1: [143, ""]
- name: a queue pair cannot connect
  kind: network
  log: |
    >> torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:77, unhandled system error (run with NCCL_DEBUG=INFO for details)
    ncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error.
    Last error:
    Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_0:1, curr state INIT, next state RTR
- name: a link goes down and all time out
  kind: network
  ranks:
    0: [134, "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE)"]
    1: [134, "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE)", "n1:9:30 [0] net_ib.cc:203 NCCL WARN NET/IB : mlx5_1:1 Got async error event: port error"]
- name: no interface
  kind: network_setup
  log: |
    >> torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:77, internal error - please report this issue to the NCCL developers
    ncclInternalError: Internal check failed.
    Last error:
    Bootstrap : no socket interface found
- {name: port, kind: port_in_use, log: ">> torch.distributed.DistNetworkError: The server socket has failed to listen on any local network address. port: 29500, useIpv6: false, code: -98, name: EADDRINUSE, message: address already in use"}
- {name: port in an older torch, kind: port_in_use, log: ">> RuntimeError: The server socket has failed to listen on any local network address. The server socket has failed to bind to [::]:29500 (errno: 98 - Address already in use)."}
- {name: elastic rendezvous, kind: rendezvous, log: ">> torch.distributed.elastic.rendezvous.api.RendezvousTimeoutError"}
- {name: clients are missing, kind: rendezvous, log: ">> torch.distributed.DistStoreError: Timed out after 901 seconds waiting for clients. 3/4 clients joined."}
- name: the master is out of reach
  kind: rendezvous
  log: |
    >> torch.distributed.DistNetworkError: The client socket has timed out after 60000ms while trying to connect to (n0, 29400).

    The above exception was the direct cause of the following exception:

    >> torch.distributed.elastic.rendezvous.api.RendezvousConnectionError: The connection to the C10d store has failed. See inner exception for details.
- {name: disk, kind: disk_full, log: ">> OSError: [Errno 28] No space left on device: '/scratch/run/last.ckpt'"}
- {name: quota, kind: disk_full, log: "tar: data/shard-9: Cannot write: Disk quota exceeded\ntar: Exiting with failure status due to previous errors", exit: 2}
- name: torch.save on a full disk
  kind: disk_full
  log: |
    >> RuntimeError: [enforce fail at inline_container.cc:815] . PytorchStreamWriter failed writing file data/7: file write failed

    During handling of the above exception, another exception occurred:

    >> RuntimeError: [enforce fail at inline_container.cc:626] . unexpected pos 4160 vs 4052
- name: a worker is killed
  kind: dataloader_worker
  log: |
    >> RuntimeError: DataLoader worker (pid 411) is killed by signal: Killed.

    The above exception was the direct cause of the following exception:

    >> RuntimeError: DataLoader worker (pid(s) 411) exited unexpectedly
- name: a worker gets a bus error
  kind: shared_memory
  log: |
    ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared memory (shm).
    >> RuntimeError: DataLoader worker (pid(s) 411, 412) exited unexpectedly
- {name: a tensor does not fit in shm, kind: shared_memory, log: ">> RuntimeError: unable to write to file </torch_411_99_0>: No space left on device (28)"}
- name: nccl's segment does not fit
  kind: shared_memory
  log: |
    >> torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:94, unhandled system error (run with NCCL_DEBUG=INFO for details)
    ncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error.
    Last error:
    Error while creating shared memory segment /dev/shm/nccl-a1B2c3 (size 9637888), error: No space left on device (28)
- {name: segfault, kind: segfault, exit: 139, log: "step 9"}
- name: segfault under the user's own torchrun
  kind: segfault
  rank: 3
  log: |
    E0105 03:10:09.100000 77 torch/distributed/elastic/multiprocessing/api.py:874] failed (exitcode: -11) local_rank: 3 (pid: 80) of binary: python
    >> torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
    Root Cause (first observed failure):
    [0]:
      time      : 2026-01-05_03:10:09
      host      : n0
      rank      : 3 (local_rank: 3)
      exitcode  : -11 (pid: 80)
- {name: segfault under srun, kind: segfault, rank: 1, exit: 139, log: "[rank0]: >> RuntimeError: Connection closed by peer [10.0.0.2]:1\nsrun: error: n1: task 1: Segmentation fault (core dumped)"}
- {name: old driver, kind: mismatch, log: ">> RuntimeError: The NVIDIA driver on your system is too old (found version 12040). Please update your GPU driver"}
- {name: other architecture, kind: mismatch, log: ">> RuntimeError: CUDA error: no kernel image is available for execution on the device"}
- {name: other amd architecture, kind: mismatch, log: ">> RuntimeError: HIP error: invalid device function"}
- {name: other nccl, kind: mismatch, log: ">> ImportError: /env/torch/lib/libtorch_cuda.so: undefined symbol: ncclCommRegister"}
- name: a rank hangs
  kind: stall
  rank: 1
  ranks:
    0: [1, ">> RuntimeError: [../gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 1800000ms for recv operation to complete"]
    1: [143, "step 7"]
# Nothing in these tells the cause, so the right answer is to be unsure.
- name: all time out
  kind: null
  ranks:
    0: [134, "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE)"]
    1: [134, "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=BROADCAST)"]
- {name: a lone witness, kind: null, log: "[rank4]: >> RuntimeError: Connection closed by peer [10.0.0.2]:4410"}
- {name: killed, kind: null, exit: 137, log: "batch 512: CUDA out of memory, trying 256\nstep 1"}
- {name: no words, kind: null, exit: 7, log: "done with part 1"}
- {name: a handled error and an own exit, kind: null, exit: 3, log: ">> OSError: [Errno 28] No space left on device\nusing /tmp instead\nthe accuracy is too low"}
- {name: a bare nccl error, kind: null, log: ">> RuntimeError: NCCL Error 2: unhandled system error (run with NCCL_DEBUG=INFO for details)"}
