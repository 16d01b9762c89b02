#!/bin/bash
# Runs a tokenbeam command on all nodes of an allocation. With tokenbeam and Java on the PATH:
#   sbatch --nodes=8 configs/slurm.sbatch tokenize /shared/corpus --tokenizer openai-community/gpt2 --output /shared/tokens
# If the job is stopped, queue the same command again, and it resumes. See docs/slurm.md.
#SBATCH --job-name=tokenbeam
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=2G
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

# The runner starts a TaskManager and a worker pool on each node, where no other user can reach them, and stops them.
exec tokenbeam "$@" --runner=SlurmRunner
