# Sourced by .ci/run. start_postgres runs a throwaway server on loopback and exports its address for the tests.

as_server_user() {
  # PostgreSQL refuses to run as root.
  if [ "$(id -u)" = 0 ]; then (cd / && runuser -u postgres -- "$@"); else "$@"; fi
}

start_postgres() {
  if ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; then
    local sudo=()
    [ "$(id -u)" = 0 ] || sudo=(sudo)
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq postgresql >/dev/null
  fi
  postgres_bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
  postgres_home=$(as_server_user mktemp -d)

  local port password
  port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
  password=$(python3 -c 'import secrets; print(secrets.token_hex(12))')
  as_server_user tee "$postgres_home/password" >/dev/null <<<"$password"
  as_server_user "$postgres_bin/initdb" --pgdata "$postgres_home/data" --username mql --encoding UTF8 --no-sync \
    --auth scram-sha-256 --pwfile "$postgres_home/password" >/dev/null
  as_server_user "$postgres_bin/pg_ctl" start --wait --silent --pgdata "$postgres_home/data" --log "$postgres_home/log" \
    --options "-h 127.0.0.1 -p $port -k $postgres_home"
  export MQL_TEST_POSTGRES="postgresql://mql:$password@127.0.0.1:$port/postgres"
}

stop_postgres() {
  [ -n "${postgres_home:-}" ] || return 0
  as_server_user "$postgres_bin/pg_ctl" stop --silent --mode immediate --pgdata "$postgres_home/data" || true
  rm -rf "$postgres_home"
}
