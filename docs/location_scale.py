import numpy as np

import glmnet_bridge as gb


class LocationScale(gb.families.Family):
    name = "location-scale"
    predictors = ("mean", "log_sd")

    def terms(self, y, eta):
        sd = np.exp(eta[:, 1])
        z = (y - eta[:, 0]) / sd
        deviance = z**2 + np.log(2 * np.pi * sd**2)
        score = np.column_stack([z / sd, z**2 - 1])
        information = np.zeros((len(y), 2, 2))
        information[:, 0, 0], information[:, 1, 1] = 1 / sd**2, 2
        return deviance, score, information

    def start(self, mean, variance):
        return mean, np.log(variance) / 2
