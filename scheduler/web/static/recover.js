// Loads the real page in place of an outage's error page, once the server can make it.

import { sleep } from "./dom.js";

const isBack = () => fetch(location.href).then(({ status }) => status < 500, () => false);

do await sleep(2000);
while (!(await isBack()));
location.reload();
