# shellcheck shell=bash disable=SC2154,SC2034 # Shares the variables of ../archive.
# An S3 server, a broker that archives to it, and waiting for that broker's work in the background.

broker=ringmq-kafka
address=$(kafka_address "$broker")
http=127.0.0.1:$((port + 8))
s3=127.0.0.1:$((port + 26))
bucket=http://$s3/bench

# The user's own keys and endpoints must play no part.
unset "${!AWS_@}" "${!MINIO_@}"
export AWS_ACCESS_KEY_ID=ringmq-bench AWS_SECRET_ACCESS_KEY=secret-$RANDOM$RANDOM$RANDOM AWS_REGION=us-east-1
export NO_PROXY=127.0.0.1 no_proxy=127.0.0.1
s3_curl=(curl -q -fsS --aws-sigv4 "aws:amz:$AWS_REGION:s3" --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY"
    -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD')
# A run is too short for the default intervals.
every_broker=("httpListenAddress=$http" cleanResourceInterval=500 archiveInterval=3000)
to_s3=(archiveUrl=s3://bench/archive "archiveEndpoint=http://$s3")

# await_true WHAT COMMAND...
await_true() {
    local deadline=$((SECONDS + 120 + mebibytes / 5 + 10 * duration))
    until "${@:2}"; do
        ((SECONDS < deadline)) || die "$1 did not finish; see $results/logs"
        sleep 0.25
    done
}

# With an empty bucket. It gives way to the load, as a server on another machine would not delay that.
start_s3() {
    mkdir -p "$scratch/s3/data"
    launch s3 "$load_cores" 'API: ' chrt --idle 0 env MINIO_UPDATE=off MINIO_BROWSER=off \
        "MINIO_ROOT_USER=$AWS_ACCESS_KEY_ID" "MINIO_ROOT_PASSWORD=$AWS_SECRET_ACCESS_KEY" \
        "$minio" server --address "$s3" --certs-dir "$scratch/s3/certs" "$scratch/s3/data"
    "${s3_curl[@]}" --retry 5 -X PUT "$bucket" >/dev/null || die "cannot make a bucket; see $results/logs/s3.log"
}

# Prints a file for `curl -K` that downloads the objects, but for the small ones that only link to others.
list_objects() {
    local page marker=''
    while true; do
        page=$("${s3_curl[@]}" "$bucket?marker=${marker//\//%2F}")
        tr '<' '\n' <<<"$page" | awk -F'>' -v bucket="$bucket" '$1 == "Key" { key = $2 }
            $1 == "Size" && $2 >= 65536 { printf "url = %s/%s\noutput = /dev/null\n", bucket, key }'
        [[ $page == *'<IsTruncated>true'* ]] || break
        marker=$(tr '<' '\n' <<<"$page" | sed -n 's/^Key>//p' | tail -n 1)
    done
}

# start_broker [SETTING...]
start_broker() { start "$broker" ASYNC_FLUSH "${every_broker[@]}" "$@"; }

# restart_broker SETTING...: on the same store, and with these in place of its earlier archive
# settings. Sets `start_millis`.
restart_broker() {
    local config=$scratch/$broker/broker.conf log=$results/logs/$broker.log began
    kill "${pids[$broker]}"
    wait "${pids[$broker]}" || die "the broker did not stop cleanly; see $log"
    sed -i -E '/^archive(Url|Endpoint|LocalTime)=/d' "$config"
    printf '%s\n' "$@" >>"$config"
    spawn "$broker" "$broker_cores" "$ringmq" broker -c "$config"
    began=${EPOCHREALTIME/./}
    # `await` looks too seldom for this.
    # shellcheck disable=SC2016 # The inner shell expands these.
    taskset -c "$load_cores" timeout --foreground 600 bash -c \
        'until [[ $(<"$0") == *"boot success"* ]]; do kill -0 "$1" && sleep 0.002 || exit; done' \
        "$log" "${pids[$broker]}" || die "the broker did not start again; see $log"
    start_millis=$(((${EPOCHREALTIME/./} - began) / 1000))
}

# scrape METRIC: 0 if it is absent, as the archive's are while there is none.
scrape() {
    curl -q -fsS "http://$http/metrics" |
        awk -v name="^$1[{ ]" '$0 ~ name { sum += $NF } END { printf "%.0f\n", sum }'
}

metric() { scrape "ringmq_archive_$1"; }

# has_settled METRIC LEAST: it has got so far, nothing is pending, and both stay so for several rounds.
has_settled() {
    local value
    value=$(metric "$1") || die "the broker does not answer; see $results/logs"
    ((value >= $2 && $(metric pending_bytes) < 65536)) || return 1
    sleep 2
    (($(metric "$1") - value < 65536 && $(metric pending_bytes) < 65536 && $(metric failing) == 0))
}

# await_uploads BYTES: those of the bodies, which do not compress.
await_uploads() { await_true "the upload" has_settled size_bytes "$1"; }

# The age of the oldest message in a segment is 0 when there is none.
has_no_segments() { (($(scrape rocketmq_storage_message_reserve_time_milliseconds) == 0)); }

# drop_segments BYTES: leaves the messages only in S3.
drop_segments() {
    restart_broker "${to_s3[@]}" archiveLocalTime=0
    await_uploads "$1"
    await_true "deleting the uploaded segments" has_no_segments
}

# fill TOPIC PARTITIONS COUNT SIZE
fill() { tool fill "$address" "$@"; }

# open_meter BROKER: `ringmq bench cost` counts from when this returns, until close_meter sets `cost`.
open_meter() {
    coproc METER {
        exec taskset -c "$load_cores" "$generator" bench cost --broker-pid "${pids[$1]}" --settle "${settle}s" \
            -- sh -c 'echo >&3 && read -r _ <&4' 3>&1 4<&0 >"$scratch/meter.json"
    }
    meter_pid=$!
    read -r _ <&"${METER[0]}" || die "cannot count the CPU time of $1"
}

close_meter() {
    echo >&"${METER[1]}"
    wait "$meter_pid" || die "cannot count the broker's CPU time"
    meter_pid='' cost=$(<"$scratch/meter.json")
}

stop_meter() { [[ -z ${meter_pid-} ]] || kill "$meter_pid" 2>/dev/null || true; }
