"""Fifty steps of 64 worlds, each with a bouncing ball and a driven arm."""

import jax
import jax.numpy as jnp
import mujoco
from mujoco import mjx

SCENE = """
<mujoco><option timestep="0.004" iterations="4" ls_iterations="6"/><worldbody>
  <geom type="plane" size="5 5 .1"/>
  <body pos="0 0 .15"><freejoint/><geom type="sphere" size=".1"/></body>
  <body pos="1 0 1.5"><joint name="a" axis="0 1 0"/><geom type="capsule" fromto="0 0 0 .4 0 0" size=".04"/>
    <body pos=".4 0 0"><joint name="b" axis="0 1 0"/><geom type="capsule" fromto="0 0 0 .4 0 0" size=".04"/></body>
  </body></worldbody><actuator><motor joint="a"/><motor joint="b"/></actuator></mujoco>"""


def prepare():
    scene = mujoco.MjModel.from_xml_string(SCENE)
    model, start = mjx.put_model(scene), mjx.make_data(scene)

    @jax.jit
    @jax.vmap
    def rollout(control):
        end, _ = jax.lax.scan(lambda data, _: (mjx.step(model, data), None), start.replace(ctrl=control), length=50)
        return {"positions": end.qpos, "velocities": end.qvel}

    controls = jnp.linspace(-1, 1, 128).reshape(64, 2)
    return lambda: rollout(controls)
