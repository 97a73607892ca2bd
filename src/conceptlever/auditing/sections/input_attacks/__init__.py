"""The audit's attack on the inputs, with the certificates and checks that go with it."""
