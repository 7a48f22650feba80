#!/bin/sh
# Feeds the demo queue through the gateway, with something for every panel but
# those of schedules and limits. It needs only BusyBox.
trap 'exit 0' TERM INT

submit() {
	wget -q -O /dev/null --post-data "$1" \
		--header "Authorization: Bearer $SPINDLE_TOKEN" --header 'Content-Type: application/json' \
		http://gateway:9470/api/v1/signals
}

# spin_for DURATION [FIELDS]
spin_for() {
	submit '{"queue": "demo", '"${2-}"' "payload": {"simulate": {"sleep": "'"$1"'"}}}'
}

echo "feeding the demo queue"
tick=0
while :; do
	spin_for "$((100 + tick * 37 % 900))ms"
	spin_for "$((1 + tick % 7))s"

	# Signals that take turns at three targets.
	spin_for 1s '"target": "host-'$((tick % 3))'",'

	# An alert that keeps arriving: duplicates, and from the fifth a storm.
	spin_for 12s '"fingerprint": "disk-full",'

	# A failure, which is retried once and then given up.
	if [ $((tick % 10)) -eq 0 ]; then
		submit '{"queue": "demo", "maxAttempts": 2, "payload": {"simulate": {"sleep": "200ms", "fail": true}}}'
	fi

	# A signal that awaits approval, and expires if it gets none.
	if [ $((tick % 60)) -eq 0 ]; then
		spin_for 1s '"needsApproval": true, "startWithin": "5m",'
	fi

	tick=$((tick + 1))
	sleep 1
done
