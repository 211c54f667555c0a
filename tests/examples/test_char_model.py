from examples import char_model


def test_carried_state_lowers_the_validation_loss():
    carried, blind = (char_model.validation_loss(carry, 200, 32) for carry in (True, False))
    assert carried < blind - 0.03
