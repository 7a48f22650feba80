#!/bin/sh
# Moves a host's logs to its archive. Kill the worker at any point: the next spin opens no
# second ticket, and goes on from the last log that it had moved.
set -eu

host=$(jq -r .labels.instance)
case $host in
'' | null | .* | *[!A-Za-z0-9.:-]*) # a label is anybody's text
	echo "the alert's instance is not a host name" >&2
	exit 65 # no retry would mend that
	;;
esac

# Once: if it is killed half-way, a person decides whether the ticket exists.
ticket=$(spindle spin step --once ticket -- ./ops.sh open-ticket "$host")

# Remembered, so that every spin counts along the same list.
logs=$(spindle spin step list -- ./ops.sh list-logs "$host")
total=$(printf '%s' "$logs" | awk 'END { print NR }')

moved=$(spindle spin checkpoint)
moved=${moved:-0}
while [ "$moved" -lt "$total" ]; do
	log=$(printf '%s\n' "$logs" | sed -n "$((moved + 1))p")
	./ops.sh archive "$host" "$log"
	moved=$((moved + 1))
	spindle spin checkpoint "$moved"
	spindle spin progress "$moved" "$total" "archived $log"
done

jq -nc --arg ticket "$ticket" --argjson archived "$total" '{$ticket, $archived}' | spindle spin output -
