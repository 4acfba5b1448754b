"""Two certificate authorities, and certificates from them, made with the openssl command."""

import subprocess
from types import SimpleNamespace

LOOPBACK = "DNS:localhost,IP:127.0.0.1,IP:::1"


def make_certificates(folder):
    def make(name, *extensions, signer=None):
        certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
        words = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        words += ["-nodes", "-days", "2", "-subj", f"/CN={name}"]
        words += ["-out", certificate, "-keyout", key]
        if signer:
            words += ["-CA", folder / f"{signer}.pem", "-CAkey", folder / f"{signer}.key"]
            extensions += ("basicConstraints=CA:FALSE",)
        for extension in extensions:
            words += ["-addext", extension]
        subprocess.run(words, check=True, capture_output=True)
        return certificate, key

    made = {name: make(name, "keyUsage=keyCertSign")[0] for name in ("ca", "other_ca")}
    for name, names, signer in (
        ("server", LOOPBACK, "ca"),
        ("client", "DNS:client.example", "ca"),
        ("stranger", LOOPBACK, "other_ca"),
        ("misnamed", "DNS:elsewhere.example", "ca"),
    ):
        pair = make(name, f"subjectAltName={names}", signer=signer)
        made[f"{name}_cert"], made[f"{name}_key"] = pair
    return SimpleNamespace(**made)
