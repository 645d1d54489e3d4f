#!/bin/bash
# From the repository's root: sbatch train/slurm.sh --data DATA --output OUT --recipe paper
#SBATCH --job-name=omnivorous
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=64
#SBATCH --time=02:00:00
#SBATCH --requeue
# SIGTERM two minutes before the limit saves a state, and the next start goes on from it.
#SBATCH --signal=TERM@120

export FIRST_MACHINE=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun bash -c 'exec accelerate launch --config_file train/accelerate/machines.yaml \
    --num_machines "$SLURM_NNODES" --num_processes "$((SLURM_NNODES * SLURM_GPUS_ON_NODE))" \
    --main_process_ip "$FIRST_MACHINE" --machine_rank "$SLURM_NODEID" train/run.py --resume "$@"' launch "$@"
