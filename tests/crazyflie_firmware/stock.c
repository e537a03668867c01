/* Stands in for the stock controller, which here asks for one fixed thrust, and for the mixer. */
#include "firmware.h"

bool ignores_forces; /* as releases before 2025.12 do */

void controllerPidInit(void) {}
bool controllerPidTest(void) { return true; }

void controllerPid(control_t *control, const setpoint_t *setpoint, const sensorData_t *sensors, const state_t *state,
                   stabilizerStep_t step)
{
    (void)setpoint, (void)sensors, (void)state, (void)step;
    *control = (control_t){.controlMode = controlModeLegacy, .thrust = 39000.0f};
}

void powerDistribution(const control_t *control, motors_thrust_uncapped_t *motors)
{
    for (int i = 0; i < 4; i++) {
        const float force = control->normalizedForces[i];
        if (control->controlMode == controlModeLegacy) motors->list[i] = (int32_t)control->thrust;
        else if (!ignores_forces) motors->list[i] = (int32_t)(65535.0f * (force < 0 ? 0 : force > 1 ? 1 : force));
    }
}
