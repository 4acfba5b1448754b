"""The switches of `mqtt_broker.py`. A `+` joins those that are set together."""

# For each statement, the faults that break it. Between them, they fail each of its cases.
_FAULTS = """
1.5.3-1 allows-bad-utf-8 ascii-topics
1.5.3-2 allows-null
1.5.3-3 strips-bom
2.2.2-1 pubrel-without-flag
2.2.2-2 allows-any-flags
2.3.1-1 allows-id-0
2.3.1-4 keeps-publishers-id reuses-ids-after-resuming
2.3.1-5 id-at-qos-0
2.3.1-6 one-byte-id-in-puback one-byte-id-in-pubrec pubrel-with-other-id
2.3.1-7 one-byte-id-in-suback one-byte-id-in-unsuback
3.1.0-1 allows-early-packets
3.1.0-2 allows-second-connect
3.1.2-1 allows-any-name
3.1.2-2 allows-any-level refuses-with-6
3.1.2-3 allows-reserved-flag
3.1.2-4 forgets-sessions forgets-lost-sessions
3.1.2-5 no-offline-queue no-offline-queue-at-qos-2
3.1.2-6 ignores-clean-session stores-clean-sessions
3.1.2-7 retained-end-with-session
3.1.2-8 no-will-after-close no-will-after-reset no-will-after-takeover no-will-after-violation
3.1.2-9 wrong-will-qos allows-truncation
3.1.2-10 will-stays-in-session
3.1.2-11 allows-leftovers
3.1.2-12 will-stays-in-session
3.1.2-13 allows-any-will-flags
3.1.2-14 allows-any-will-flags
3.1.2-15 allows-any-will-flags
3.1.2-16 retains-every-will
3.1.2-17 retains-no-will
3.1.2-18 allows-leftovers
3.1.2-19 allows-truncation
3.1.2-20 allows-leftovers
3.1.2-21 allows-truncation
3.1.2-22 allows-password-alone
3.1.2-24 no-keep-alive no-will-after-timeout timer-never-restarts
3.1.3-1 password-as-will
3.1.3-2 ids-of-22
3.1.3-3 allows-truncation
3.1.3-4 allows-bad-utf-8
3.1.3-5 ids-of-2-to-22
3.1.3-6 one-empty-id
3.1.3-8 stores-empty-id
3.1.3-9 closes-on-other-ids
3.1.3-10 allows-bad-utf-8
3.1.3-11 allows-bad-utf-8
3.1.4-1 allows-truncation allows-leftovers
3.1.4-2 no-takeover
3.1.4-3 takeover-inverts-clean-session
3.1.4-4 reserved-bit-in-connack
3.1.4-5 serves-after-refusal
3.2.0-1 late-connack single-message-before-connack
3.2.2-1 present-despite-clean-session
3.2.2-2 never-present
3.2.2-3 always-present
3.2.2-4 present-in-refusal
3.2.2-5 serves-after-refusal
3.2.2-6 refuses-with-6
3.3.1-1 resends-without-dup
3.3.1-2 passes-dup-on allows-dup-at-qos-0
3.3.1-3 passes-dup-on
3.3.1-4 allows-qos-3
3.3.1-5 never-retains retained-at-qos-0 never-qos-0
3.3.1-6 keeps-first-retained retained-only-for-exact-filters
3.3.1-7 ignores-retain-at-qos-0
3.3.1-8 never-sets-retain
3.3.1-9 passes-retain-on
3.3.1-10 drops-empty-messages never-removes-retained
3.3.1-11 retains-empty-messages
3.3.1-12 any-message-replaces-retained
3.3.2-1 allows-truncation allows-bad-utf-8
3.3.2-2 allows-wildcards-in-topics
3.3.2-3 matches-prefixes retained-for-every-newcomer
3.3.4-1 extra-puback
3.3.5-1 lowest-qos-of-overlap
3.3.5-2 ignores-sys
3.6.1-1 allows-any-flags
3.8.1-1 allows-any-flags
3.8.3-1 allows-bad-utf-8
3.8.3-2 wildcards-are-letters
3.8.3-3 allows-no-filters
3.8.3-4 allows-any-requested-qos
3.8.4-1 no-suback
3.8.4-2 one-byte-id-in-suback
3.8.4-3 keeps-old-qos adds-subscriptions no-retained-again gap-when-subscribing-again
3.8.4-4 suback-for-each-filter always-qos-0
3.8.4-5 always-grants-2 suback-for-each-filter
3.8.4-6 never-qos-0 always-qos-0 uses-granted-qos
3.9.3-1 reverses-codes
3.9.3-2 code-135-for-sys
3.10.1-1 allows-any-flags
3.10.3-1 allows-bad-utf-8 allows-truncation
3.10.3-2 allows-no-filters
3.10.4-1 unsubscribes-from-all unsubscribes-everybody
3.10.4-2 never-unsubscribes
3.10.4-3 unsubscribing-ends-deliveries
3.10.4-4 no-unsuback one-byte-id-in-unsuback
3.10.4-5 unsuback-only-if-subscribed
3.10.4-6 one-filter-only
3.12.4-1 no-pingresp one-pingresp
3.14.1-1 allows-any-flags
3.14.4-3 will-after-disconnect
4.1.0-1 forgets-received forgets-received+delivers-before-pubrel
4.1.0-2 subscriptions-expire
4.3.1-1 never-qos-0
4.3.2-1 always-dup puback-for-all
4.3.2-2 no-puback never-frees-ids
4.3.3-1 always-dup pubrel-at-once resends-released
4.3.3-2 no-pubcomp delivers-repeats+delivers-before-pubrel pubcomp-only-once never-frees-ids
4.4.0-1 no-resend-at-qos-1 no-resend-at-qos-2 resends-with-other-id
4.5.0-1 alters-payloads no-echo payload-ends-at-null drops-empty-messages
4.6.0-5 delays-some-messages
4.6.0-6 reverses-stored first-pubrel-late
4.7.1-1 allows-wildcards-in-topics
4.7.1-2 hash-is-one-level grants-any-filter
4.7.1-3 plus-spans-levels plus-is-one-letter no-plus-first grants-any-filter
4.7.2-1 wildcards-match-dollar
4.7.3-1 allows-empty-topic grants-any-filter
4.7.3-2 allows-null
4.7.3-4 normalizes
4.8.0-1 allows-any-type allows-long-lengths allows-leftovers allows-truncation
7.1.1-1 no-reassembly one-publish-a-read
"""
FAULTS = {f"MQTT-{id_}": rest for id_, *rest in map(str.split, _FAULTS.strip().splitlines())}

# What the standard leaves to a broker.
CHOICES = [
    "closes-late",
    "closes-on-dollar",
    "connack-before-any-close",
    "copy-for-each-filter",
    "delivers-before-pubrel",
    "discards-retained-qos-0",
    "duplicates-qos-1",
    "fails-invalid-filters",
    "forwards-late",
    "grants-qos-0",
    "grants-qos-1",
    "leaves-closing-to-clients",
    "no-wildcards",
    "one-in-flight",
    "only-plain-ids",
    "resends-while-connected",
    "retained-before-suback",
]
