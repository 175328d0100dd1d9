#!/bin/sh
# Starts the network of compose.yaml. Running it again keeps the data and the
# secrets, and replaces the containers whose image or settings have changed.
set -eu
cd "$(dirname "$0")"

case "$*" in
"") profile="--profile monitoring" ;;
--no-monitoring) profile="" ;;
*)
	echo "usage: $0 [--no-monitoring]" >&2
	echo "Set PEERD_IMAGE to use an existing image instead of building one." >&2
	exit 2
	;;
esac

if docker compose version >/dev/null 2>&1; then
	compose="docker compose"
elif command -v docker-compose >/dev/null; then
	compose="docker-compose"
else
	echo "Docker Compose is not installed: install Docker with its Compose plugin, then run this again." >&2
	exit 1
fi

# The directory keeps other users out. The files must be readable by all,
# because they are mounted into containers that run under other user ids.
mkdir -p secrets
chmod 700 secrets
for name in network-key api-token grafana-password; do
	if [ ! -s "secrets/$name" ]; then
		od -An -v -N32 -tx1 /dev/urandom | tr -d ' \n' >"secrets/$name"
		chmod 644 "secrets/$name"
	fi
done

[ -n "${PEERD_IMAGE:-}" ] || docker build --tag peerd:local ..
$compose $profile up --detach

echo
for peer in peer1 peer2 peer3 peer4 peer5; do
	echo "$peer       http://$($compose port $peer 7421)"
done
echo "API token   $PWD/secrets/api-token"
if [ -n "$profile" ]; then
	echo "Prometheus  http://$($compose $profile port prometheus 9090)"
	echo "Grafana     http://$($compose $profile port grafana 3000)  (user admin, password in $PWD/secrets/grafana-password)"
fi
