# An alert's name is its kind. Commands run in this file's folder.
DiskFull:
  command: ./disk-full.sh
  slots: 2
  maxRun: 30m

# Alertmanager's own sign of life needs no work.
Watchdog: "true"
