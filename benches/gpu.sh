#!/usr/bin/env bash
# Checks and times Surefoot on one device, on synthetic data, and writes one folder of results.
#
#   gpu.sh [BINARY [DEVICE [FOLDER]]]     defaults: surefoot cuda gpu-results
#
# SIZE (256), WIDTHS (the default UNet's), EPOCHS (16, and 20 for the killed run) and IMAGES (400) make it lighter for a
# slow device. PYTHON (python3) is asked for PyTorch.
# SAMPLE is a folder of ISIC's images and masks to try isic2017.toml on.
set -uo pipefail
export LC_ALL=C
surefoot=${1:-surefoot} device=${2:-cuda} out=${3:-gpu-results}
size=${SIZE:-256} python=${PYTHON:-python3} peer="$(dirname "$0")/torch_peer.py"
mkdir "$out" || exit 2
model=(--config demo --set "model.widths=[${WIDTHS:-16,32,64,128,256}]")
workload=("${model[@]}" --device "$device")
failed=0

# Runs the function of that name. Its output is the finding, and all else goes to its log.
check() {
    local started=$SECONDS finding verdict=passed
    finding=$("$1" 2>"$out/$1.log") || { verdict="FAILED, see $1.log"; failed=1; }
    echo "| $1 | $verdict | $((SECONDS - started)) | $(echo "$finding" | paste -sd ' ' -) |" | tee -a "$out/summary.md"
}

train() {
    "$surefoot" train --out "$out/runs/$1" "${@:2}" >&2
}

# Each epoch's value of a number in a run's metrics.jsonl.
logged() {
    grep -o "\"$2\":[-0-9.e]*" "$out/runs/$1/metrics.jsonl" | cut -d: -f2
}

doctor() {
    "$surefoot" doctor --device "$device" --json >"$out/doctor.json" && sed -nE 's/^(self-test|kernels) +/\1: /p' "$out/doctor.log"
}

fastest_kernels() {
    ! grep 'failed the self-test' "$out/doctor.log"
}

agreement() {
    local short=("${model[@]}" --set data.size=32 --set data.synthetic=20 --set train.epochs=3 --set train.learning_rate=0.001)
    train cpu "${short[@]}" --device cpu --set train.precision=f32 || return
    for pair in f32:0.01 auto:0.05; do
        local precision=${pair%:*}
        train "$precision" "${short[@]}" --device "$device" --set "train.precision=$precision" || return
        paste <(logged cpu loss) <(logged "$precision" loss) | awk -v name="$precision" -v most="${pair#*:}" '
            { off = $2 / $1 - 1; off = off < 0 ? -off : off; if (off > worst) worst = off }
            END { printf "%s: losses within %.1e of the CPU.\n", name, worst; exit !(NR == 3 && worst < most) }' || return
    done
}

sweep() {
    "$surefoot" bench "${workload[@]}" --sizes "$size" --seconds 1 --out "$out" --json >"$out/bench.json" &&
        grep '^Recommended' "$out/sweep.log"
}

out_of_memory() {
    local batch
    batch=$(awk -F, '$5 == "out_of_memory" { batch = $4 } END { print batch }' "$out/bench.csv")
    train memory "${workload[@]}" --set "data.patch=$size" --set data.synthetic=20 --set "data.patches=$((batch / 8 + 1))" \
        --set "train.batch_size=$batch" --set train.max_steps=1 && grep -m1 -o "a batch doesn't fit.*" "$out/out_of_memory.log"
}

kill_and_resume() {
    local epochs=${EPOCHS:-20}
    local settings=("${workload[@]}" --set data.size=32 --set data.synthetic=40 --set "train.epochs=$epochs")
    "$surefoot" train --out "$out/runs/killed" "${settings[@]}" >&2 &
    until [ -s "$out/runs/killed/metrics.jsonl" ] || ! kill -0 $!; do sleep 0.01; done
    kill -9 $! && wait $!
    train killed "${settings[@]}" --resume && [ "$(logged killed epoch)" = "$(seq "$epochs")" ] &&
        grep -o 'resume  from step.*' "$out/kill_and_resume.log"
}

training() {
    train demo "${workload[@]}" --set "data.size=$((size < 64 ? size : 64))" --set "train.epochs=${EPOCHS:-16}" \
        --set "data.synthetic=${IMAGES:-400}" &&
        ! grep -q 'went badly' "$out/training.log" && grep -E '^(Trained|round)' "$out/training.log"
}

isic_preset() {
    if [ -z "${SAMPLE:-}" ]; then
        echo "Skipped: no SAMPLE."
        return
    fi
    local preset=(--config isic2017.toml --data "$SAMPLE" --device "$device" --set "data.size=$size")
    "$surefoot" bench "${preset[@]}" --batch-sizes 1,2,4,8,16,32 --seconds 1 --out "$out/isic" >&2 &&
        train isic "${preset[@]}" --set "train.epochs=${EPOCHS:-16}" && grep -E '^(Trained|lesion)' "$out/isic_preset.log"
}

pytorch() {
    local kind=${device%:*} precision
    if [ "$kind" = wgpu ] || [ ! -f "$peer" ] || ! "$python" -c "import torch; torch.zeros(1, device='$kind')"; then
        echo "Skipped: no PyTorch for this device."
        return
    fi
    precision=$(awk -F, 'END { print $1 }' "$out/bench.csv")
    local time_step=(timeout 180 "$python" "$peer" --device "$device" --precision "$precision" --height "$size" --width "$size" --steps 5)
    local deadline=$((SECONDS + 60))
    for batch in $(awk -F, -v own="$precision" '$1 == own && $5 == "ok" { print $4 }' "$out/bench.csv"); do
        [ $SECONDS -lt $deadline ] && "${time_step[@]}" --batch-size "$batch" >>"$out/pytorch.jsonl" || break
    done
    # Compiling takes a minute for each size, so only the goal's size gets it.
    "${time_step[@]}" --batch-size 8 --compile >>"$out/pytorch.jsonl" || return
    grep '"batch_size": 8,' "$out/pytorch.jsonl" | grep -o '"step_seconds": [0-9.e-]*' | sort -g -k2 | head -1 |
        awk -v ours="$(awk -F, -v own="$precision" '$1 == own && $4 == 8 { print $6 }' "$out/bench.csv")" '
            ours { printf "At batch 8, %.2f times the speed of PyTorch at its best.\n", $2 / ours } END { exit !(NR && ours) }'
}

printf '%s on %s\n\n| Check | Result | Seconds | Finding |\n|---|---|---|---|\n' "$("$surefoot" --version)" "$device" | tee "$out/summary.md"
check doctor
[ $failed = 0 ] || exit 1
for name in fastest_kernels agreement sweep out_of_memory kill_and_resume training isic_preset pytorch; do
    check $name
done
exit $failed
