#!/bin/sh
# Runs an agent's command line, reports what it did, and fails if the command or its record does.
#   ./job.sh codex exec --json "Fix the failing test"
#   ./job.sh claude -p "Review the diff" --output-format stream-json --verbose
set -eu

# A store for this job alone, so that the checks cannot see an earlier job's runs.
HARNESSLOG_DB="$(mktemp -d)/runs.db"
export HARNESSLOG_DB

status=0
harnesslog exec --agent ci -- "$@" > agent.log || status=$?

harnesslog export > runs.jsonl  # Keep this as the job's artifact: `harnesslog import runs.jsonl` reads it back.
harnesslog report --fail-on warning > report.md || status=$?
tee -a "${GITHUB_STEP_SUMMARY:-/dev/null}" < report.md
python "$(dirname "$0")/check.py"
exit "$status"
