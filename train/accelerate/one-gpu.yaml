# accelerate launch --config_file train/accelerate/one-gpu.yaml train/run.py ...
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
num_processes: 1
mixed_precision: "no"  # training picks bfloat16 itself, where the device has it
