"""A first model: how does a car's stopping distance grow with its speed?"""

import probjax as pj

# Speed in mph and distance in feet: every third car of Ezekiel's fifty (1930), R's `cars`.
cars = {
    "speed": [4, 7, 10, 11, 12, 13, 13, 14, 15, 16, 17, 18, 19, 20, 20, 24, 24],
    "distance": [2, 22, 18, 17, 20, 26, 46, 60, 26, 40, 50, 76, 46, 48, 64, 70, 120],
}


@pj.model
def stopping(m, speed, distance=None):
    at_15_mph = m.param("at_15_mph", pj.LogNormal(3.5, 1))
    power = m.param("power", pj.Normal(1, 1))
    shape = m.param("shape", pj.Exponential(0.1))
    mean = at_15_mph * (speed / 15) ** power
    m.observe("distance", pj.Gamma(shape, scale=mean / shape), distance)


model = stopping.from_table(cars)
print(pj.fit_mle(model), end="\n\n")

post = pj.sample(model)
print(post, end="\n\n")

feet = post.predict(speed=[30])["distance"]
print(f"At 30 mph, the chance of needing more than 150 feet is {(feet > 150).mean():.0%}.")
