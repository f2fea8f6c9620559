# shellcheck shell=bash disable=SC2154,SC2034 # Shares the variables of ../compare.
# The machine: which cores do what, and equal conditions for every run.

expand_cpus() {
    local range
    for range in ${1//,/ }; do seq "${range%-*}" "${range#*-}"; done
}

# place COUNT: gives the brokers that many cores, and the load the rest. A hyperthread beside a
# broker would slow it, so it takes load only if nothing else can.
place() {
    local cpu siblings ours=() beside=() apart=()
    for cpu in $(expand_cpus "$(awk '/^Cpus_allowed_list/ { print $2 }' /proc/self/status)"); do
        if among "$cpu" "${beside[@]}"; then
            continue
        elif ((${#ours[@]} < $1)); then
            ours+=("$cpu")
            siblings=$(cat "/sys/devices/system/cpu/cpu$cpu/topology/thread_siblings_list" || true)
            mapfile -t -O "${#beside[@]}" beside < <(expand_cpus "$siblings" | grep -vx "$cpu")
        else
            apart+=("$cpu")
        fi
    done
    ((${#apart[@]})) || apart=("${beside[@]}")
    ((${#ours[@]} == $1 && ${#apart[@]})) || die "--cores $1 leaves no CPU for the load; lower it"
    broker_cores=$(IFS=, && echo "${ours[*]}")
    load_cores=$(IFS=, && echo "${apart[*]}")
    clients=$1
    suffix=''
    (($1 == 1)) || suffix=@$1
}

# note NAME TEXT...: a paragraph of the report. Paragraphs are sorted by name.
note() { echo "${*:2}" >"$results/$1.note"; }

describe_machine() {
    note "1-machine$suffix" "$(awk -F': ' '/^model name/ { print $2; exit }' /proc/cpuinfo)," \
        "$(awk '/^MemTotal/ { printf "%.0f", $2 / 1048576 }' /proc/meminfo) GiB, Linux $(uname -r)," \
        "$(df --output=fstype "$dir" | tail -n 1); brokers on CPU $broker_cores, load on $load_cores;" \
        "at most $(ulimit -n) open files.${extra[*]:+ Added to every run: ${extra[*]}.}"
    [[ ${brokers[*]} != *ringmq* ]] || note 2-ringmq "$("$ringmq" --version), with its defaults."
    ! among baseline "${brokers[@]}" || note 2-ringmq-baseline "The baseline is $baseline."
}

# A balloon would make each run pay for the first touch of its pages; see src/memory.rs.
hold_memory() {
    local balloons=(/sys/bus/virtio/drivers/virtio_balloon/virtio*)
    ((${#balloons[@]})) || return 0
    local mib
    mib=$(awk '/^MemAvailable/ { printf "%d", $2 / 1024 * 0.85 }' /proc/meminfo)
    # Each MiB takes a page of a pipe, of which other users get 16,384 in all.
    ((EUID == 0 || mib < 12288)) || mib=12288
    launch memory "$load_cores" holding "$generator" bench hold-memory "$mib"
}

free_gigabytes() { df --output=avail -BG "$scratch" | tail -n 1 | tr -dc 0-9; }

# Nothing is left to write back.
level_the_field() {
    (($(free_gigabytes) >= 12)) ||
        die "less than 12 GB is free in $dir; lower --duration or change --dir"
    sync -f "$scratch"
}

# evict DIR: drops its files from the page cache.
evict() {
    sync -f "$1"
    find "$1" -type f -exec dd if={} iflag=nocache count=0 status=none \;
}
