# Dask's settings in the image: every connection needs the key in /etc/regionmill/tls.
distributed:
  comm:
    default-scheme: tls
    require-encryption: true
    tls:
      ca-file: /etc/regionmill/tls/tls.crt
      scheduler: &key
        cert: /etc/regionmill/tls/tls.crt
        key: /etc/regionmill/tls/tls.key
      worker: *key
      client: *key
  # HTTP has no authentication, so it serves nothing.
  scheduler:
    http:
      routes: []
  worker:
    http:
      routes: []
