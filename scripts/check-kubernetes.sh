#!/bin/sh
# Applies deploy/kubernetes as a server-side dry run, to a kube-apiserver of its own on loopback.
set -eu
cd "$(dirname "$0")/.."
. scripts/lib.sh

need openssl
need_from_conda etcd
need_from_conda kube-apiserver kubernetes-server
need_from_conda kubectl kubernetes-client
need_keylane

clean_up() {
    [ "$status" = 0 ] || tail -n 5 "$scratch"/*.log >&2
    # shellcheck disable=SC2086 # none, one or two ids
    kill -KILL ${servers:-} 2>/dev/null
    wait
}
make_scratch

"$keylane" check --config deploy/kubernetes/keylane.toml

# A loopback address for this run alone, so that the ports are free.
host=127.77.$(($$ / 250 % 250)).$(($$ % 250 + 1))
token=$(openssl rand -hex 16)
echo "$token,check,check,system:masters" >"$scratch/tokens"
openssl genrsa -out "$scratch/accounts.key" 2048

etcd --data-dir "$scratch/etcd" --unsafe-no-fsync \
    --listen-client-urls "http://$host:12379" --advertise-client-urls "http://$host:12379" \
    --listen-peer-urls "http://$host:12380" --initial-advertise-peer-urls "http://$host:12380" \
    --initial-cluster "default=http://$host:12380" >"$scratch/etcd.log" 2>&1 &
servers=$!
kube-apiserver --etcd-servers "http://$host:12379" --cert-dir "$scratch" \
    --bind-address "$host" --advertise-address "$host" --secure-port 16443 \
    --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 \
    --token-auth-file "$scratch/tokens" --authorization-mode RBAC \
    --service-account-issuer check --service-account-key-file "$scratch/accounts.key" \
    --service-account-signing-key-file "$scratch/accounts.key" >"$scratch/apiserver.log" 2>&1 &
servers="$servers $!"

kube() {
    NO_PROXY=$host kubectl --kubeconfig /dev/null --cache-dir "$scratch/cache" --token "$token" \
        --server "https://$host:16443" --certificate-authority "$scratch/apiserver.crt" "$@"
}

eventually "the API server" kube get --raw /readyz
kube create namespace keylane
kube label namespace keylane pod-security.kubernetes.io/warn=restricted
kube apply --kustomize deploy/kubernetes --dry-run=server --validate=strict --warnings-as-errors
