# On each machine, with RANK from 0:
# accelerate launch --config_file train/accelerate/machines.yaml --main_process_ip FIRST --machine_rank RANK train/run.py ...
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU  # machines without a GPU work too
num_machines: 2
num_processes: 16  # over all machines
main_process_port: 29500
rdzv_backend: static
same_network: true
mixed_precision: "no"
