#!/bin/sh
# Write tls.key and tls.crt, for one cluster, into a new folder. The certificate is its own
# authority, so only holders of this key can connect. Whoever holds it can run code there.
set -eu
folder=${1:?usage: make-key.sh NEW_FOLDER}
umask 077
mkdir -- "$folder"
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 \
    -subj /CN=regionmill -keyout "$folder/tls.key" -out "$folder/tls.crt"
