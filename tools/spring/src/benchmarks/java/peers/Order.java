package peers;

import com.alibaba.fastjson2.JSON;
import java.util.List;

/** The message of benchmarks/harness/data.py. */
public final class Order {
    public int number;
    public int luck;
    public String customer;
    public int pence;
    public String currency;
    public String placed_at;
    public List<String> items;
    public String address;
    public String note;

    /** fastjson2 is to Java what msgspec is to Python: its quickest typed decoder. */
    static Order decode(byte[] body) {
        return JSON.parseObject(body, Order.class);
    }

    /** The digits of "customer-000123". */
    int key() {
        return Integer.parseInt(customer, 9, customer.length(), 10);
    }
}
