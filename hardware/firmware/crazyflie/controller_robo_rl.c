/* The flight core as the Crazyflie's out-of-tree controller.
 *
 * The policy flies position setpoints. The stock PID controller flies every other kind, and all of them while the
 * parameter roboRl.enable is 0. */
#define DEBUG_MODULE "ROBO_RL"

#include <math.h>
#include <string.h>

#include "autoconf.h"
#include "commander.h"
#include "config.h"
#include "controller.h"
#include "controller_pid.h"
#include "debug.h"
#include "estimator.h"
#include "log.h"
#include "param.h"
#include "platform_defaults.h"
#include "power_distribution.h"
#include "usec_time.h"

#include "flight.h"

/* The firmware has no version macro. This one came with 2025.12, and controllerOutOfTreeTest makes sure. */
#ifndef WORKER_TASK_PRI
#error "robo-rl needs crazyflie-firmware 2025.12 or later: older ones ignore per-motor forces. Update your checkout."
#endif
#ifndef CONFIG_ENABLE_THRUST_BAT_COMPENSATED
#error "robo-rl needs CONFIG_ENABLE_THRUST_BAT_COMPENSATED=y: without it a motor's command is not a force."
#endif

#define STEPS_PER_TICK ((stabilizerStep_t)(RATE_MAIN_LOOP / ROBO_RL_CONTROL_HZ + 0.5f))
#define STALE_MS 500 /* as in the supervisor, which then puts a level attitude in place of the position */
#define RADIANS(degrees) ((degrees) * 0.017453293f)

/* Below THRUST_MIN the firmware stops a motor, and a stopped one is slow to come back. */
#define LEAST_FORCE (1.01f * THRUST_MIN / THRUST_MAX)

typedef enum { PILOT_NONE, PILOT_POLICY, PILOT_STOCK } pilot_t;

static flight_core core;
static bool isInit, isStockRunning;
static uint8_t enable = 1, pilot, loggedMode, loggedReason;
static uint16_t stepMicroseconds;

static bool firmwareTakesForces(void)
{
    const control_t half = {.controlMode = controlModeForce, .normalizedForces = {0.5f, 0.5f, 0.5f, 0.5f}};
    motors_thrust_uncapped_t motors = {0};
    powerDistribution(&half, &motors);
    return motors.list[0] == UINT16_MAX / 2;
}

void controllerOutOfTreeInit(void)
{
    /* This runs again at each write to stabilizer.controller, which must neither end a cut nor disturb a flight. */
    if (isInit) return;
    flight_init(&core);
    controllerPidInit();
    isInit = true;
}

bool controllerOutOfTreeTest(void)
{
    const bool takesForces = firmwareTakesForces();
    if (!takesForces) DEBUG_PRINT("This firmware ignores per-motor forces. Use 2025.12 or later.\n");
    if (!core.tested) DEBUG_PRINT("The policy failed its known-answer test.\n");
    return takesForces && core.tested && controllerPidTest();
}

static flight_estimate toEstimate(const sensorData_t *sensors, const state_t *state)
{
    const quaternion_t *const q = &state->attitudeQuaternion;
    flight_estimate estimate = {
        .pos = {state->position.x, state->position.y, state->position.z},
        .quat = {q->w, q->x, q->y, q->z},
        .lin_vel = {state->velocity.x, state->velocity.y, state->velocity.z},
        .ang_vel = {RADIANS(sensors->gyro.x), RADIANS(sensors->gyro.y), RADIANS(sensors->gyro.z)},
    };
    /* Without a positioning deck the firmware runs this estimator, which reports x and y as 0 wherever the craft is. */
    if (stateEstimatorGetType() == StateEstimatorTypeComplementary) estimate.pos[0] = NAN;
    return estimate;
}

static flight_setpoint toSetpoint(const setpoint_t *setpoint)
{
    const quaternion_t *const q = &setpoint->attitudeQuaternion;
    return (flight_setpoint){
        .pos = {setpoint->position.x, setpoint->position.y, setpoint->position.z},
        .vel = {setpoint->velocity.x, setpoint->velocity.y, setpoint->velocity.z},
        .acc = {setpoint->acceleration.x, setpoint->acceleration.y, setpoint->acceleration.z},
        .yaw = setpoint->mode.yaw == modeAbs
                   ? RADIANS(setpoint->attitude.yaw)
                   : atan2f(2.0f * (q->w * q->z + q->x * q->y), 1.0f - 2.0f * (q->y * q->y + q->z * q->z)),
    };
}

static bool isIdle(const setpoint_t *setpoint) { return setpoint->mode.z == modeDisable && setpoint->thrust == 0.0f; }

static bool isPosition(const setpoint_t *setpoint)
{
    return setpoint->mode.x == modeAbs && setpoint->mode.y == modeAbs && setpoint->mode.z == modeAbs &&
           (setpoint->mode.yaw == modeAbs || setpoint->mode.quat == modeAbs);
}

/* One tick of the policy, if it is to fly and can. Returns who has the motors. */
static pilot_t tick(const setpoint_t *setpoint, const sensorData_t *sensors, const state_t *state)
{
    const bool isStale = commanderGetInactivityTime() >= STALE_MS;
    const flight_estimate estimate = toEstimate(sensors, state);
    if (core.mode == FLIGHT_CUT) return PILOT_NONE;
    /* Sticks end a descent. The supervisor's levelling setpoint keeps the height's mode, and so does not. */
    const bool goesOnDescending = core.mode == FLIGHT_DESCENDING && setpoint->mode.z == modeAbs;
    if (enable && pilot == PILOT_POLICY && (isStale || goesOnDescending)) {
        flight_descend(&core, FLIGHT_NO_SETPOINT);
    } else if (enable && isStale) {
        return (pilot_t)pilot;
    } else if (enable && isPosition(setpoint)) {
        const flight_setpoint wanted = toSetpoint(setpoint);
        flight_set_setpoint(&core, &wanted);
        /* If the core refuses, a craft on the ground stays there, and one in the air stays with the stock controller. */
        if (core.mode == FLIGHT_DISARMED && !flight_arm(&core, &estimate)) return (pilot_t)pilot;
    } else {
        flight_disarm(&core);
        return PILOT_STOCK;
    }
    const uint64_t start = usecTimestamp();
    flight_step(&core, &estimate);
    stepMicroseconds = (uint16_t)(usecTimestamp() - start);
    return core.mode == FLIGHT_CUT ? PILOT_NONE : PILOT_POLICY;
}

void controllerOutOfTree(control_t *control, const setpoint_t *setpoint, const sensorData_t *sensors,
                         const state_t *state, const stabilizerStep_t stabilizerStep)
{
    static const setpoint_t idle;
    if (isIdle(setpoint)) {
        flight_disarm(&core);
        pilot = PILOT_NONE;
    } else if (stabilizerStep % STEPS_PER_TICK == 0) {
        pilot = (uint8_t)tick(setpoint, sensors, state);
    }

    if (pilot == PILOT_STOCK) {
        /* Step 0 runs all of the PID's loops. An idle setpoint clears its integrators and its old heading. */
        if (!isStockRunning) controllerPid(control, &idle, sensors, state, 0);
        controllerPid(control, setpoint, sensors, state, isStockRunning ? stabilizerStep : 0);
    } else {
        control->controlMode = controlModeForce;
        for (int motor = 0; motor < ROBO_RL_MOTORS; motor++) {
            const float force = fminf(fmaxf(core.thrust[motor] / THRUST_MAX, LEAST_FORCE), 1.0f);
            control->normalizedForces[motor] = pilot == PILOT_POLICY ? force : 0.0f;
        }
    }
    isStockRunning = pilot == PILOT_STOCK;

    if (core.reason != loggedReason && core.reason != FLIGHT_NO_REASON)
        DEBUG_PRINT("%s\n", flight_reason_text(core.reason));
    loggedMode = (uint8_t)core.mode;
    loggedReason = (uint8_t)core.reason;
}

PARAM_GROUP_START(roboRl)
PARAM_ADD(PARAM_UINT8, enable, &enable)
PARAM_GROUP_STOP(roboRl)

LOG_GROUP_START(roboRl)
LOG_ADD(LOG_UINT8, pilot, &pilot)
LOG_ADD(LOG_UINT8, mode, &loggedMode)
LOG_ADD(LOG_UINT8, reason, &loggedReason)
LOG_ADD(LOG_UINT16, stepUs, &stepMicroseconds)
LOG_ADD(LOG_FLOAT, m1, &core.thrust[0])
LOG_ADD(LOG_FLOAT, m2, &core.thrust[1])
LOG_ADD(LOG_FLOAT, m3, &core.thrust[2])
LOG_ADD(LOG_FLOAT, m4, &core.thrust[3])
LOG_GROUP_STOP(roboRl)
