def learn_residual(fit):
    return None
