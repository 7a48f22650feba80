#!/bin/sh
# Stands in for a ticket system and a fleet of hosts. It only writes what it is asked to do
# to the file $RUNBOOK_LEDGER.
set -eu
ledger=${RUNBOOK_LEDGER:?name a file for the example to write to, by its absolute path}

case $1 in
open-ticket)
	echo "ticket for $2" >>"$ledger"
	echo "OPS-$(grep -c '^ticket' "$ledger")"
	;;
list-logs)
	for day in 1 2 3 4 5 6; do echo "app.$day.log"; done
	;;
archive) # safe to repeat, as what comes between two checkpoints must be
	sleep 1
	echo "archived $3 on $2" >>"$ledger"
	;;
esac
