# accelerate launch --config_file train/accelerate/gpus.yaml --num_processes GPUS train/run.py ...
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 8
mixed_precision: "no"
