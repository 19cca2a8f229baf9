#!/bin/sh
# Checks and tests the alert rules, and has Prometheus parse each query of the Grafana dashboard.
set -eu
cd "$(dirname "$0")/.."
. scripts/lib.sh

need jq
need promtool prometheus
make_scratch

promtool check rules deploy/prometheus/alerts.yaml
promtool test rules deploy/prometheus/alerts.test.yaml

jq '{groups: [{name: "dashboard", rules: [
    .panels[] | .id as $panel | .targets[]
    | {record: "panel_\($panel)_\(.refId)", expr: (.expr | gsub("\\$__rate_interval"; "1m"))}
]}]}' deploy/grafana/dashboard.json >"$scratch/dashboard.yaml"
promtool check rules "$scratch/dashboard.yaml"
