# shellcheck shell=bash disable=SC2154,SC2034 # Shares the variables of ../compare.
# What each of ringmq's settings for flushing, the page cache and the event loop does.

measure_knobs() {
    local synced=flushDiskType=SYNC_FLUSH warm=warmMapedFileEnable=true direct=commitLogWriteMode=direct
    local buffered=commitLogWriteMode=buffered
    rm -rf "$results/knobs"
    mkdir -p "$results/knobs"
    vary single '' '--producers 4 --in-flight 64' ioBackend=epoll batchWaitMicros=0 groupCommitBytes=16KiB
    vary batches '' '--batch 100 --in-flight 8' "$buffered" "$buffered pageCacheBytes=256MiB"
    vary paced '' '--rate 50000 --consumers 1' batchWaitMicros=0 flushIntervalCommitLog=20 \
        writeBackBytes=1MiB groupCommitWaitMicros=500
    vary light '' '--rate 5000 --consumers 1' busyPollMicros=300
    vary trickle '' '--rate 4' flushCommitLogLeastPages=4
    # The warm-up gets it past the first segment, which is never warmed.
    vary synced "$synced mappedFileSizeCommitLog=64MiB" '--in-flight 16 --warm-up 2s' \
        "$warm" "$direct $warm"
    vary cached '' '--backlog 200000 --batch 32' ioBackend=epoll
    # Each pass over the backlog is cold again only if its pages are dropped.
    vary replay 'pageCacheBytes=64MiB dropColdPages=true' '--backlog 3000000 --batch 32 --warm-up 2s' \
        readAheadBytes=4MiB dropColdPages=false
    jq -rs -f "$root/bench-client/comparison/knobs.jq" "$results"/knobs/*.json | tee "$results/knobs.md"
}

cached_kib() { awk '$1 == "Cached:" { print $2 }' /proc/meminfo; }

# vary LOAD-NAME BASE-SETTINGS LOAD-OPTIONS SETTINGS...: the base and each variant, in rotating order.
vary() {
    local variants=('' "${@:4}") run turn place settings options before file
    read -ra options <<<"$3"
    for ((run = 1; run <= runs; run++)); do
        for turn in "${!variants[@]}"; do
            place=$(((turn + run) % ${#variants[@]}))
            read -ra settings <<<"$2 ${variants[place]}"
            start ringmq ASYNC_FLUSH "${settings[@]}"
            level_the_field
            before=$(cached_kib) file=$results/knobs-$1-$place$suffix.ringmq.$run.json
            record "knobs-$1-$place" ringmq "$run" "${options[@]}"
            [[ ! -f $file ]] || jq --arg load "$1" --arg setting "${variants[place]}" \
                --argjson place "$place" --argjson status "$(status)" \
                --argjson cached_mib $((($(cached_kib) - before) / 1024)) '. + $ARGS.named' "$file" \
                >"$results/knobs/${file##*/}"
            rm -f "$file"
            stop ringmq
        done
    done
}
