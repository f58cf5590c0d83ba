cd -- "$folder" || exit 1
name=${names[$SLURM_ARRAY_TASK_ID]}
job=jobs/${name//\//.}

# USR1 comes shortly before the time limit. TERM comes from scancel, and on pre-emption, where Slurm requeues by itself.
out_of_time=
trap 'out_of_time=1; kill -TERM "$train"' USR1
trap 'kill -TERM "$train"' TERM
"$program" train --resume --config "$job.toml" --out "$name" --device "$device" \
    ${SLURM_CPUS_PER_TASK:+--threads "$SLURM_CPUS_PER_TASK"} >>"$job.log" 2>&1 &
train=$!
# A signal ends the wait, but not yet the training.
while kill -0 "$train" 2>/dev/null; do wait "$train"; done
wait "$train"
status=$?

# 130 means that it has saved, and 143 that it hadn't begun to train. That is worth a few more tries.
if [ -n "$out_of_time" ] && ((status == 130 || (status == 143 && ${SLURM_RESTART_COUNT:-0} < 3))); then
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
fi
exit $status
