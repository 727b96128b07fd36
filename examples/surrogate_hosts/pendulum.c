/* Steps a pendulum by the implicit midpoint rule, with a learned acceleration. */
#include <stdio.h>

#include "force.h"
#include "slope.h"

int main(void) {
    static char force_scratch[FORCE_SCRATCH_BYTES], slope_scratch[SLOPE_SCRATCH_BYTES];
    const double half = 0.025; /* of a step */
    double angle = 1, speed = 0;
    for (int step = 1; step <= 100; step++) {
        double middle = speed; /* the speed at the midpoint, by Newton's method */
        for (int iteration = 0; iteration < 3; iteration++) {
            double x[2] = {angle + half * middle, middle}, a, da[2];
            if (force(x, &a, force_scratch) || slope(x, da, slope_scratch)) return 1;
            middle -= (middle - speed - half * a) / (1 - half * (half * da[0] + da[1]));
        }
        angle += 2 * half * middle;
        speed = 2 * middle - speed;
        printf("%.2f %.9f\n", 2 * half * step, angle);
    }
    return 0;
}
