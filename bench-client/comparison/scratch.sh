# shellcheck shell=bash
# Scratch servers for `pair`, `tenants`, `fairness` and deploy/build-pgo, which end and are deleted with the script.

mkdir -p "${root:?}/target"
work=$(mktemp -d -p "$root/target")
servers=()
flush=${flush:-ASYNC_FLUSH}
stop_servers() {
    ((${#servers[@]} == 0)) || kill "${servers[@]}"
    wait
    servers=()
    rm -rf "${work:?}"/*
}
trap 'stop_servers; rmdir "$work"' EXIT

# launch NAME CPUS COMMAND...
launch() {
    taskset -c "$2" "${@:3}" >"$work/$1.log" 2>&1 &
    servers+=($!)
    until grep -qs 'boot success' "$work/$1.log"; do
        kill -0 $! 2>/dev/null || { cat "$work/$1.log" >&2 && unset 'servers[-1]' && exit 1; }
        sleep 0.05
    done
}

# start PORT BINARY CPUS SETTING...: a name server, with its broker 10 ports above and HTTP 20 above.
start() {
    printf '%s\n' bindAddress=127.0.0.1 "listenPort=$1" "kvConfigPath=$work/$1.json" >"$work/$1.ns"
    printf '%s\n' bindAddress=127.0.0.1 "listenPort=$(($1 + 10))" "namesrvAddr=127.0.0.1:$1" \
        "httpListenAddress=127.0.0.1:$(($1 + 20))" "storePathRootDir=$work/$1" \
        "flushDiskType=${flush:?}" "${@:4}" >"$work/$1.conf"
    launch "$1-namesrv" 1 "$2" namesrv -c "$work/$1.ns"
    launch "$1-broker" "$3" "$2" broker -c "$work/$1.conf"
}
