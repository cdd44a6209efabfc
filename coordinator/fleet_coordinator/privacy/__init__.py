"""Keeps secrets out of what the coordinator stores and shows. The masking rules are in `fleet_proto.privacy`."""
