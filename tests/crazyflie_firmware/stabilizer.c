/* Stands in for one pass of the stabilizer's loop, on plain numbers in the firmware's units. */
#include <math.h>

#include "commander.h"
#include "controller.h"
#include "estimator.h"
#include "power_distribution.h"

enum { IDLE, HIGH_LEVEL, FULL_STATE, STICKS, LEVEL_OUT };

char console[200];
uint32_t silence_ms;
bool has_deck = true;

uint32_t commanderGetInactivityTime(void) { return silence_ms; }
uint64_t usecTimestamp(void) { return 0; }

StateEstimatorType stateEstimatorGetType(void)
{
    return has_deck ? StateEstimatorTypeKalman : StateEstimatorTypeComplementary;
}

/* wanted: position, velocity, acceleration, yaw in degrees.
 * sensed: position, velocity, quaternion x, y, z, w, gyro in deg/s, then roll, negated pitch and yaw in degrees. */
void stabilizer_pass(uint32_t step, int kind, const float *wanted, const float *sensed, motors_thrust_uncapped_t *motors)
{
    static control_t control = {.controlMode = controlModeLegacy, .thrust = 12345.0f}; /* another controller's */
    const state_t state = {
        .position = {.x = sensed[0], .y = sensed[1], .z = sensed[2]},
        .velocity = {.x = sensed[3], .y = sensed[4], .z = sensed[5]},
        .attitudeQuaternion = {.x = sensed[6], .y = sensed[7], .z = sensed[8], .w = sensed[9]},
        .attitude = {.roll = sensed[13], .pitch = sensed[14], .yaw = sensed[15]},
    };
    const sensorData_t sensors = {.gyro = {.x = sensed[10], .y = sensed[11], .z = sensed[12]}};
    setpoint_t setpoint = {
        .position = {.x = wanted[0], .y = wanted[1], .z = wanted[2]},
        .velocity = {.x = wanted[3], .y = wanted[4], .z = wanted[5]},
        .acceleration = {.x = wanted[6], .y = wanted[7], .z = wanted[8]},
    };
    if (kind == HIGH_LEVEL || kind == FULL_STATE) setpoint.mode.x = setpoint.mode.y = setpoint.mode.z = modeAbs;
    if (kind == HIGH_LEVEL) setpoint.mode.yaw = modeAbs, setpoint.attitude.yaw = wanted[9];
    if (kind == FULL_STATE) {
        setpoint.mode.quat = modeAbs;
        setpoint.attitudeQuaternion.z = sinf(wanted[9] * 0.008726646f);
        setpoint.attitudeQuaternion.w = cosf(wanted[9] * 0.008726646f);
    }
    if (kind == STICKS || kind == LEVEL_OUT) setpoint.mode.roll = setpoint.mode.pitch = modeAbs;
    if (kind == STICKS || kind == LEVEL_OUT) setpoint.mode.yaw = modeVelocity;
    if (kind == STICKS) setpoint.thrust = 30000.0f;
    if (kind == LEVEL_OUT) setpoint.mode.z = modeAbs;
    controllerOutOfTree(&control, &setpoint, &sensors, &state, step);
    powerDistribution(&control, motors);
}
