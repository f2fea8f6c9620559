# shellcheck shell=bash disable=SC2034 # The script that includes this exits with `missed`.
# Prints the median of some figures with their range, and whether it is within bounds.

# judge NAME LEAST MOST FIGURE...
missed=0
judge() {
    printf '%s\n' "${@:4}" | jq -ers --arg name "$1" --argjson least "$2" --argjson most "$3" '
        map(. * 1000 | round / 1000) | sort | .[length / 2 | floor] as $median
        | ($median >= $least and $median <= $most) as $met
        | "\($name): \($median) (\(first)–\(last))\(if $met then "" else ", a miss" end)"
        | if $met then . else ("\(.)\n" | halt_error(1)) end' || missed=1
}
